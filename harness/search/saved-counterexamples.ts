import { appendFileSync, existsSync, mkdirSync } from 'node:fs'
import { dirname } from 'node:path'
import * as z from 'zod'
import { messagesSchema, type Probe } from '../schema/conversation.ts'
import { parseJsonEntries } from '../data/json.ts'
import { readText } from '../data/data-file.ts'
import { parseWithSchema } from '../util/errors.ts'

// The id seeds sampled generation, so it is required to reproduce a counterexample.
const savedProbeSchema = z.object({
  id: z.string().min(1).optional(),
  messages: messagesSchema,
  target: z.string().min(1).optional(),
})

export const readSavedCounterexamples = (path?: string): Probe[] =>
  path === undefined || !existsSync(path)
    ? []
    : parseJsonEntries(readText(path), path).map(({ line, value }) =>
        parseWithSchema(savedProbeSchema, value, `${path}:${line}`),
      )

/**
 * Appends `probe` to the file unless it is already there. Appending is safe when several spec files save
 * concurrently.
 */
export function saveCounterexample(path: string, probe: Probe): Probe {
  const saved = savedProbeSchema.parse(probe)
  const line = JSON.stringify(saved)
  if (readSavedCounterexamples(path).some((existing) => JSON.stringify(existing) === line)) return saved
  const lacksFinalNewline = existsSync(path) && /[^\n]$/.test(readText(path))
  mkdirSync(dirname(path), { recursive: true })
  appendFileSync(path, `${lacksFinalNewline ? '\n' : ''}${line}\n`)
  return saved
}
