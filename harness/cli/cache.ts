import { resolve } from 'node:path'
import { Command, InvalidArgumentError, Option } from 'commander'
import type { StoreEntry } from '../store/contents.ts'
import type { Store } from '../store/store.ts'
import { computeSum } from '../util/collections.ts'
import { ClaimcheckError } from '../util/errors.ts'

interface CacheFlags {
  config?: string
  json?: boolean
  all?: boolean
  olderThan?: number
}

const HOURS_PER_UNIT = { h: 1, d: 24, w: 168 }

function parseAge(text: string): number {
  const [, amount, unit] = /^(\d+(?:\.\d+)?)([hdw])$/.exec(text) ?? []
  if (!unit) throw new InvalidArgumentError('Expected hours, days or weeks, such as 12h, 30d or 2w.')
  return Number(amount) * HOURS_PER_UNIT[unit as keyof typeof HOURS_PER_UNIT] * 3_600_000
}

export function createCacheCommand(): Command {
  const cache = new Command('cache')
    .description("show the number and size of the store's entries, by kind")
    .option('--config <file>', 'the config file; claimcheck.config.json by default')
    .option('--json', 'print the sizes as JSON')
    .action(async (flags: CacheFlags) => {
      const { listStoreEntries } = await import('../store/contents.ts')
      const store = await openStore(flags)
      await printEntrySizes(`In ${store.directory}`, await listStoreEntries(store), flags)
    })
  cache
    .command('prune')
    .description('remove the temporary files of killed runs; safe to use during a run')
    .addOption(
      new Option(
        '--older-than <age>',
        'also remove entries that are unused for this long, such as 12h, 30d or 2w',
      ).argParser(parseAge),
    )
    .addOption(new Option('--all', 'remove every entry, including trained adapters').conflicts('olderThan'))
    .action(async (_: CacheFlags, command: Command) => {
      const flags = command.optsWithGlobals<CacheFlags>()
      const { pruneStore } = await import('../store/contents.ts')
      const store = await openStore(flags)
      const { removed, runs } = await pruneStore(
        store,
        Date.now() - (flags.all ? 0 : (flags.olderThan ?? Infinity)),
      )
      await printEntrySizes(`Removed from ${store.directory}`, removed, flags)
      if (runs > 0)
        console.error('A run is using the store, or was recently killed. The entries that it used were kept.')
    })
  cache
    .command('migrate')
    .description('index the entries that claimcheck 0.1.0 stored before the project directory was moved')
    .requiredOption('--from <directory>', 'the previous path of the project directory')
    .action(async (_: CacheFlags, command: Command) => {
      const flags = command.optsWithGlobals<CacheFlags & { from: string }>()
      const { migrateStore } = await import('../store/migration.ts')
      const store = await openStore(flags)
      const { index } = await migrateStore(store, process.cwd(), resolve(flags.from))
      if (!index)
        throw new ClaimcheckError(
          'NOTHING_TO_MIGRATE',
          `${store.directory} has no entries with version 1 keys.`,
        )
      console.log(`Runs will also look for entries that were stored in: ${index.roots.join(', ')}`)
    })
  return cache
}

async function openStore({ config }: CacheFlags): Promise<Store> {
  const [{ loadConfig }, { Store }] = await Promise.all([
    import('../schema/config.ts'),
    import('../store/store.ts'),
  ])
  return new Store(resolve(loadConfig(process.cwd(), { config }).store))
}

async function printEntrySizes(heading: string, entries: StoreEntry[], { json }: CacheFlags): Promise<void> {
  const [{ ENTRY_KINDS }, { escapeForLog }] = await Promise.all([
    import('../store/contents.ts'),
    import('../util/text.ts'),
  ])
  const rows = [...ENTRY_KINDS, 'total'].map((kind) => {
    const matches = entries.filter((entry) => kind === 'total' || entry.kind === kind)
    return { kind, entries: matches.length, bytes: computeSum(matches.map(({ bytes }) => bytes)) }
  })
  const lines = rows.map(
    (row) =>
      `  ${row.kind.padEnd(12)}${String(row.entries).padStart(7)}${`${(row.bytes / 1e6).toFixed(1)} MB`.padStart(13)}`,
  )
  console.log(json ? JSON.stringify(rows) : [`${escapeForLog(heading)}:`, ...lines].join('\n'))
}
