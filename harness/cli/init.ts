import { existsSync, readdirSync } from 'node:fs'
import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { Command } from 'commander'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import { packageRoot } from '../util/paths.ts'

const VITEST_CONFIG = 'vitest.config.mts'

const TEMPLATE_FILES = [
  'specs/greeting.spec.ts',
  'studies/greeting/study.ts',
  'studies/greeting/train.jsonl',
  'studies/greeting/questions.txt',
  'claimcheck.config.json',
  VITEST_CONFIG,
  '.github/workflows/claimcheck.yml',
  '.gitignore',
]

const NOT_INSTALLED_MESSAGE = `
claimcheck is not installed in this project, but the vitest plugin and the workflow require it. Run
\`npm install --save-dev\` with its git URL or tarball, then \`npx claimcheck init\` again.`

export const createInitCommand = (): Command =>
  new Command('init')
    .summary('create a project in the current directory')
    .description(
      'write an example study, its spec, the config and a GitHub workflow; existing files are not overwritten',
    )
    .action(async () => {
      const installed = isInstalled(process.cwd())
      for (const file of TEMPLATE_FILES) console.log(await copyTemplate(file, installed))
      if (!installed) console.log(NOT_INSTALLED_MESSAGE)
      console.log(`\nNext: ${installed ? 'npx ' : ''}claimcheck run`)
      console.log('The first run installs PyTorch and downloads a 135M model, once for all projects.')
    })

/** Searches `directory` and its ancestors. Node's resolver would also find a copy that the project cannot import. */
const isInstalled = (directory: string): boolean =>
  existsSync(join(directory, 'node_modules', 'claimcheck')) ||
  (dirname(directory) !== directory && isInstalled(dirname(directory)))

/** Copies one template unless the file exists, and returns the status line to print. */
async function copyTemplate(file: string, installed: boolean): Promise<string> {
  if (file === VITEST_CONFIG) {
    // vitest loads only one config, so a second would shadow the first or be ignored.
    const existingConfig = readdirSync('.').find((name) => /^vite(st)?\.config\.[cm]?[jt]s$/.test(name))
    if (existingConfig)
      return `kept     ${existingConfig} (plain vitest needs claimcheck() from 'claimcheck/vitest' in its plugins)`
    if (!installed) return `skipped  ${file}`
  }
  // npm excludes files named .gitignore from a package.
  const content = await readFile(join(packageRoot, 'templates', file === '.gitignore' ? 'gitignore' : file))
  try {
    await mkdir(dirname(file), { recursive: true })
    await writeFile(file, content, { flag: 'wx' })
    return `wrote    ${file}`
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException
    if (code === 'EEXIST' && syscall === 'open') return `kept     ${file}`
    throw new ClaimcheckError('INIT_WRITE_FAILED', `Cannot write ${resolve(file)}: ${getErrorMessage(error)}`)
  }
}
