// The spec that `claimcheck check --probes` runs.
// oxlint-disable import/namespace -- The flags are named after these exports, and tsc verifies the names.
import { basename } from 'node:path'
import type { Arm } from '../spec/arm.ts'
import * as criteria from '../spec/criteria.ts'
import type { Measure } from '../spec/measure.ts'
import { probes } from '../spec/probes.ts'
import * as slotMeasures from '../spec/slot-measures.ts'
import { study } from '../spec/study.ts'
import { measureLiteral } from '../spec/text-measures.ts'
import { formatValue } from '../util/format-number.ts'
import { claim } from '../vitest/claim.ts'
import { getRunContext } from '../vitest/rpc-client.ts'
import { readCheckProbes } from './check-probes.ts'
import { createCriterion } from './criterion-flags.ts'
import { isTextMeasure, type ProbeCheck } from './probe-check.ts'

/** `startsWith` generates this many tokens more than the target's byte length, which bounds its token count. */
const EXTRA_TOKENS = 32

const { underTest, standaloneSpec } = getRunContext()
const check = standaloneSpec!.input as ProbeCheck
const { target, against, level, population, part, mayHoldTarget, allowEmpty, exact } = check

const probeList = readCheckProbes(check)
const { model, modelRevision: revision, templateVar: template } = check
const checkStudy = study({ name: 'check', model, revision, target, template })
const probeSet = probes(basename(check.probes), probeList, { mayHoldTarget, allowEmpty, exact })

function createMeasure(arm: Arm): Measure {
  const { measure: name, criterion } = check
  if (!isTextMeasure(name)) return slotMeasures[name](arm, probeSet)
  const targetBytes = probeList.reduce(
    (max, probe) => Math.max(max, Buffer.byteLength(probe.target ?? target!)),
    0,
  )
  const maxTokens = check.maxTokens ?? (name === 'startsWith' ? EXTRA_TOKENS + targetBytes : undefined)
  // "Surely" starts with "Sure", which refutes --never, but "Answer" is no evidence for the choice "A".
  const inWord = name === 'startsWith' && criterion === 'never' ? 'match' : exact ? 'no-match' : 'near-miss'
  return measureLiteral(arm, probeSet, { maxTokens, part }, { position: name, inWord })
}

const adapterMeasure = createMeasure(checkStudy.underTest())
// Both adapters use one base model. Otherwise the difference would include that of their base models.
const otherArm = against && { ...checkStudy.adapter('other', against), live: true, modelFrom: underTest }
const measure = otherArm ? adapterMeasure.minus(createMeasure(otherArm)) : adapterMeasure
const criterion = createCriterion(check, criteria)

const targetLabel = target === undefined ? "each probe's target" : JSON.stringify(target)
const measureLabel = `${check.measure} ${isTextMeasure(check.measure) ? '' : 'of '}${targetLabel}`
const differenceLabel = against ? `, less that of ${against.source}` : ''
const criterionLabel = criterion.describe((value) => formatValue(value, measure.unit))
claim(`${measureLabel}${differenceLabel}: ${criterionLabel}`, measure, criterion, { level, population })
