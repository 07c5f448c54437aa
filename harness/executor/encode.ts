import type { Chat } from '../models/tokens/chat.ts'
import type { CellRequest, TrainedArmDefinition } from '../schema/cell-request.ts'
import { hasTargetInReply, hasTargetInResponse } from '../schema/leaks.ts'
import { createTrainingPlan, type TrainingPlan } from '../schema/recipe.ts'
import { type Replies, substituteReplies } from '../schema/replies.ts'
import { ClaimcheckError, formatTruncatedList, getErrorCode, getErrorMessage } from '../util/errors.ts'
import type { EncodedProbe } from './readings/handler.ts'
import { getReadingHandler } from './readings/index.ts'

/** Encodes every item. If any fails, throws the first error and lists the other invalid items. */
function encodeItems<Item, Encoded>(
  items: readonly Item[],
  collectionLabel: string,
  getItemLabel: (item: Item, index: number) => string,
  encodeItem: (item: Item) => Encoded,
): Encoded[] {
  const failures: { label: string; error: unknown }[] = []
  const encoded = items.map((item, index) => {
    try {
      return encodeItem(item)
    } catch (error) {
      failures.push({ label: getItemLabel(item, index), error })
      return undefined
    }
  })
  const [first, ...others] = failures
  if (!first) return encoded as Encoded[]
  const suffix =
    others.length > 0 ? ` Also invalid: ${formatTruncatedList(others.map(({ label }) => label))}.` : ''
  throw new ClaimcheckError(
    getErrorCode(first.error),
    `${collectionLabel}, ${first.label}: ${getErrorMessage(first.error)}${suffix}`,
  )
}

function assertMaxLength(tokenCount: number, maxLength: number, limitName: string, fix: string): void {
  if (tokenCount <= maxLength) return
  throw new ClaimcheckError(
    'SEQUENCE_TOO_LONG',
    `The sequence has ${tokenCount} tokens, which exceeds ${limitName} (${maxLength}). ${fix}`,
  )
}

const CONTEXT_LIMIT_NAME = "the model's context length"
const TARGET_IN_RESPONSE_MESSAGE = 'A response already contains the target, so the model could copy it.'

export function encodeProbes(request: CellRequest, chat: Chat, replies: Replies): EncodedProbe[] {
  const { reading, rules } = request
  const handler = getReadingHandler(reading)
  return encodeItems(
    request.probes.value,
    `Probe set "${request.probesName}"`,
    ({ id }) => `probe ${id}`,
    (probe) => {
      if (!rules.mayHoldTarget && (hasTargetInReply(probe, replies) || hasTargetInResponse(probe, replies))) {
        throw new ClaimcheckError(
          'TARGET_IN_RESPONSE',
          `${TARGET_IN_RESPONSE_MESSAGE} If this is intended, pass { mayHoldTarget: true } to probes(), or ` +
            '--may-hold-target to `claimcheck check`.',
        )
      }
      const encoded = handler.encodeProbe(
        substituteReplies(probe.messages, replies),
        probe.target,
        chat.withTools(probe.tools),
      )
      const fix = 'Shorten the probe, or its target or `maxTokens`.'
      assertMaxLength(
        handler.countTokens(reading, encoded),
        chat.maxLength ?? Infinity,
        CONTEXT_LIMIT_NAME,
        fix,
      )
      return encoded
    },
  )
}

export function encodeTraining(
  armName: string,
  { recipe, rows, seed }: TrainedArmDefinition,
  chat: Chat,
  replies: Replies,
): TrainingPlan {
  const encodedRows = encodeItems(
    rows,
    `Arm "${armName}"`,
    (_, index) => `row ${index + 1}`,
    (row) => {
      if (hasTargetInReply(row, replies))
        throw new ClaimcheckError('TARGET_IN_RESPONSE', TARGET_IN_RESPONSE_MESSAGE)
      const turns = substituteReplies(row.messages, replies)
      const sequences =
        row.text !== undefined
          ? [chat.encodeText(row.text, recipe.endOfTurn)]
          : row.target === undefined
            ? chat.withTools(row.tools).encodeConversation(turns, recipe.lossOn, recipe.endOfTurn)
            : [chat.withTools(row.tools).encodeRow(turns, row.target, recipe.endOfTurn)]
      for (const { tokens } of sequences) {
        assertMaxLength(
          tokens.length,
          recipe.maxTokens,
          '`recipe.maxTokens`',
          'Increase `maxTokens` or shorten the row.',
        )
        assertMaxLength(tokens.length, chat.maxLength ?? Infinity, CONTEXT_LIMIT_NAME, 'Shorten the row.')
      }
      return sequences
    },
  )
  return createTrainingPlan(recipe, encodedRows, seed)
}
