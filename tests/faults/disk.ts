import { execFileSync, spawnSync } from 'node:child_process'
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

/**
 * Creates a directory that can simulate a full disk: a small tmpfs if `mount` is allowed, or else a file-size limit.
 */
export function createSmallDisk(directory, canMount) {
  mkdirSync(directory)
  const mounted =
    canMount && spawnSync('mount', ['-t', 'tmpfs', '-o', 'size=32m', 'tmpfs', directory]).status === 0
  const fillerFile = join(directory, 'filler')
  return {
    kind: mounted ? 'a tmpfs of 32 MB, filled up' : 'a file-size limit of 0, set with prlimit',
    fill(pids) {
      if (!mounted) return pids.forEach((pid) => spawnSync('prlimit', [`--pid=${pid}`, '--fsize=0']))
      try {
        writeFileSync(fillerFile, Buffer.alloc(33 << 20))
      } catch (error) {
        if (error.code !== 'ENOSPC') throw error
      }
    },
    free: () => rmSync(fillerFile, { force: true }),
    close: () => mounted && execFileSync('umount', ['--lazy', directory]),
  }
}

export const listFiles = (directory) =>
  readdirSync(directory, { recursive: true })
    .filter((name) => statSync(join(directory, name), { throwIfNoEntry: false })?.isFile())
    .sort()

export function corruptFile(path, getRandomInt) {
  const bytes = readFileSync(path)
  const offset = getRandomInt(Math.max(1, bytes.length - 2))
  const corruptions = [
    () => writeFileSync(path, bytes.subarray(0, offset)),
    () => writeFileSync(path, Buffer.alloc(bytes.length)),
    () =>
      writeFileSync(
        path,
        bytes.map((byte, index) => (index === offset ? byte ^ 1 : byte)),
      ),
    () => rmSync(path),
  ]
  corruptions[getRandomInt(corruptions.length)]()
}
