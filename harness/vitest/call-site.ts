import { join, normalize } from 'node:path'
import { fileURLToPath } from 'node:url'
import { packageRoot } from '../util/paths.ts'

export interface CallSite {
  path: string
  line: number
}

const STACK_FRAME = /^\s*at (?:async )?(?:[^(]* \()?(file:\/\/.*|\/.*|\w:[\\/].*):(\d+):\d+\)?$/
const BUILD_DIRECTORY = join(packageRoot, 'dist', '/')

const isUserCode = ({ path }: CallSite): boolean =>
  !path.startsWith(BUILD_DIRECTORY) && !path.includes('node_modules')

/** Returns the outermost stack frame in the user's code, so that claims declared through one helper have distinct lines. */
export function findCallSite(): CallSite | undefined {
  const { stackTraceLimit } = Error
  Error.stackTraceLimit = 50
  const { stack = '' } = new Error()
  Error.stackTraceLimit = stackTraceLimit
  return stack
    .split('\n')
    .flatMap((frame) => {
      const [, file, line] = STACK_FRAME.exec(frame) ?? []
      if (file === undefined) return []
      return { path: normalize(file.startsWith('file:') ? fileURLToPath(file) : file), line: Number(line) }
    })
    .findLast(isUserCode)
}
