import { resolve } from 'node:path'
import { migrateStore, type Migration } from '../store/migration.ts'
import { type Namespace, Store, type Table } from '../store/store.ts'

/** The store, with its migration and its open tables. All back ends share one instance. */
export class ResultCache {
  readonly store: Store
  readonly #root: string
  readonly #tables = new Map<string, Promise<Table<unknown>>>()
  #migration?: Promise<Migration>

  constructor(root: string, storePath: string) {
    this.#root = root
    this.store = new Store(resolve(root, storePath))
  }

  getMigration(): Promise<Migration> {
    return (this.#migration ??= migrateStore(this.store, this.#root))
  }

  openTable<Value>(
    namespace: Namespace,
    scope: string,
    findOlderScopes?: (migration: Migration) => Promise<string[]>,
  ): Promise<Table<Value>> {
    return this.#tables.getOrInsertComputed(`${namespace}/${scope}`, async () =>
      this.store.openTable(namespace, scope, await findOlderScopes?.(await this.getMigration())),
    ) as Promise<Table<Value>>
  }
}
