// After incrementing a format version, run `node tests/store/formats/write-samples.ts NAME`. Keep the older samples.
import { cpSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { NAMESPACES } from '../../../harness/store/store.ts'
import { createSampleProject } from './sample-project.ts'

const outputDirectory = join(import.meta.dirname, 'samples', process.argv[2])
mkdirSync(outputDirectory)
const project = await createSampleProject()
try {
  for (const args of [
    ['run', '--json', 'result.json'],
    ['record', '--out', 'recording.json'],
  ]) {
    const { code, output } = await project.cli(args)
    if (code !== 0) throw new Error(output)
    cpSync(project.path(args[2]), join(outputDirectory, args[2]))
  }
  for (const name of ['format.json', ...NAMESPACES])
    cpSync(project.path('.claimcheck', name), join(outputDirectory, 'store', name), { recursive: true })
} finally {
  project.remove()
}
