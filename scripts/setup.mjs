// Brings a checkout up to date: installs when the lock file changed, builds when a source did.
import { execSync } from 'node:child_process'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'

process.chdir(join(import.meta.dirname, '..'))

const getModifiedTime = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0
const listFiles = (directory) =>
  readdirSync(directory, { recursive: true }).map((file) => join(directory, file))
// Standard output is left to the command that follows, which may print JSON.
const runCommand = (command) =>
  execSync(command, { stdio: ['ignore', 2, 2], env: { ...process.env, CLAIMCHECK_SKIP_TYPES: '1' } })

if (getModifiedTime('package-lock.json') > getModifiedTime('node_modules/.package-lock.json')) {
  runCommand('npm ci --ignore-scripts --include=dev --no-audit --no-fund')
}

const sources = ['package-lock.json', 'tsdown.config.ts', ...listFiles('harness'), ...listFiles('reporters')]
if (Math.max(...sources.map(getModifiedTime)) > getModifiedTime('dist/cli.js'))
  runCommand('npm run --silent prepare')
