import { Argument, type Command, InvalidArgumentError } from 'commander'
import { addExecutionOptions } from './options.ts'

export interface ArmFlags {
  seed?: number
  step?: number
}

export const createIntegerParser =
  (min: number) =>
  (text: string): number => {
    if (/^\d{1,15}$/.test(text) && Number(text) >= min) return Number(text)
    throw new InvalidArgumentError(`Expected an integer of at least ${min}.`)
  }

export const addArmOptions = (command: Command): Command =>
  addExecutionOptions(
    command
      .addArgument(new Argument('<study/arm>', "the study's name and the arm's name, such as marker/tuned"))
      .option('--seed <number>', 'the training seed; required if the arm has several', createIntegerParser(0))
      .option('--step <number>', "a checkpoint's training step; the last by default", createIntegerParser(1)),
  )
