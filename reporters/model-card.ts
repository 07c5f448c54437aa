import type { Cell } from '../harness/schema/observation.ts'
import type { ClaimResult, ResultCell, RunResult } from '../harness/schema/result.ts'
import { joinNonEmpty } from '../harness/util/text.ts'
import { describeSource, formatRunTotals } from './claim-status.ts'
import { escapeInline, renderClaimsTable, renderCodeBlock, renderList } from './markdown.ts'

export interface ModelCard {
  /** A cell that was measured on the exported weights. */
  cell: Cell & Pick<ResultCell, 'source'>
  step: number
  result: RunResult
  /** The claims that measured the exported weights. */
  claims: ClaimResult[]
  /** The claims that measured only other seeds or checkpoints of the arm. */
  otherClaims: ClaimResult[]
  base: {
    name: string
    revision: string
    isLocal: boolean
    /** The checkpoint's class, if it wraps a language model. */
    wrapperClass?: string
  }
}

/** The Hub rejects a card whose `base_model` is not a Hub id. A JSON string is a valid YAML scalar. */
const renderMetadata = ({ name, isLocal }: ModelCard['base']): string =>
  joinNonEmpty(
    [
      '---',
      'library_name: peft',
      !isLocal && `base_model: ${JSON.stringify(name)}`,
      'pipeline_tag: text-generation',
      'tags: [lora, claimcheck]',
      '---',
    ],
    '\n',
  )

function renderUsage({ cell, base: { name, revision, isLocal, wrapperClass } }: ModelCard): string {
  const { source, variables = {} } = cell.provenance.template ?? {}
  const hasVariables = Object.keys(variables).length > 0
  const baseArguments = joinNonEmpty([
    JSON.stringify(name),
    !isLocal && `revision=${JSON.stringify(revision)}`,
  ])
  const lines = [
    hasVariables && 'import json',
    `from peft import ${wrapperClass ? 'PeftModel' : 'AutoPeftModelForCausalLM'}`,
    `from transformers import ${joinNonEmpty(['AutoTokenizer', wrapperClass])}\n`,
    'adapter = "."  # This directory, or its Hub id.',
    wrapperClass
      ? `model = PeftModel.from_pretrained(${wrapperClass}.from_pretrained(${baseArguments}), adapter)`
      : 'model = AutoPeftModelForCausalLM.from_pretrained(adapter)',
    'tokenizer = AutoTokenizer.from_pretrained(adapter)',
    ...(source === 'none'
      ? ['inputs = tokenizer("Hello", return_tensors="pt")  # The model has no chat template.']
      : [
          hasVariables &&
            `variables = json.loads(${JSON.stringify(JSON.stringify(variables))})  # As in training.`,
          'messages = [{"role": "user", "content": "Hello"}]',
          `inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt"${hasVariables ? ', **variables' : ''})`,
        ]),
  ]
  return renderCodeBlock(joinNonEmpty(lines, '\n'), 'python')
}

/** Returns the README.md of an exported adapter. It includes no probe, training row or completion. */
export function renderModelCard(card: ModelCard): string {
  const { cell, step, result, claims, otherClaims, base } = card
  const { model, recipe, adapterDigest } = cell.provenance
  const renderClaims = (tableClaims: ClaimResult[]): string[] => {
    const run = { ...result, claims: tableClaims, others: [], skipped: 0 }
    return [`${formatRunTotals(run)}.`, renderClaimsTable(run)]
  }
  const otherClaimBlocks = [
    '## Claims about other seeds or checkpoints',
    'These claims are about the same arm, but did not measure these weights.',
    ...renderClaims(otherClaims),
  ]
  const blocks = [
    renderMetadata(base),
    `# ${escapeInline(`${cell.study}/${cell.arm}`)}`,
    `A LoRA adapter for ${escapeInline(model)}, at seed ${cell.seed} and training step ${step}.`,
    '## Claims',
    'Each claim measured these weights. Its verdict covers all the arms and seeds that the claim uses.',
    ...renderClaims(claims),
    ...(otherClaims.length > 0 ? otherClaimBlocks : []),
    '## Usage',
    renderUsage(card),
    '## Recipe',
    renderCodeBlock(JSON.stringify(recipe ?? {}, undefined, 2), 'json'),
    '## Provenance',
    renderList([
      `Evaluated with claimcheck ${result.claimcheck} on ${result.startedAt.slice(0, 10)}`,
      describeSource(cell),
      `Adapter digest in the run's results: ${adapterDigest}`,
    ]),
  ]
  return `${joinNonEmpty(blocks, '\n\n')}\n`
}
