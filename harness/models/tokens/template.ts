import { Environment, passState, type State } from 'minijinja-js'
import type { Turn } from '../../schema/conversation.ts'
import { runWithErrorContext } from './error-context.ts'
import { dumpJson, formatFixedDate, PYTHON_WHITESPACE, stripCharacters } from './python-builtins.ts'
import type { TemplateVariables } from '../../schema/observation.ts'

export interface Template {
  /** The names that the template can read from its caller. */
  variableNames: ReadonlySet<string>
  render(turns: readonly Turn[], addGenerationPrompt: boolean, variables: TemplateVariables): string
}

/**
 * Creates the format of a model with no chat template: an answer directly follows its prompt, and a blank line
 * separates other turns.
 */
export function createPlainTemplate(bos: string): Template {
  return {
    variableNames: new Set(),
    render(turns, addGenerationPrompt) {
      const allTurns = addGenerationPrompt ? [...turns, { role: 'assistant', content: '' }] : turns
      const getSeparator = (index: number): string =>
        index === 0 || (allTurns[index]?.role === 'assistant' && allTurns[index - 1]?.role === 'user')
          ? ''
          : '\n\n'
      return bos + allTurns.map(({ content }, index) => getSeparator(index) + content).join('')
    },
  }
}

/** Compiles a chat template that renders as in transformers, with a fixed date. Errors name `sourceName`. */
export function compileChatTemplate(
  source: string,
  specialTokens: Record<string, string>,
  sourceName: string,
): Template {
  const label = `The chat template of ${sourceName}`
  const environment = createEnvironment()
  const adaptedSource = adaptSource(source)
  runWithErrorContext('INVALID_CHAT_TEMPLATE', `${label} cannot be compiled`, () =>
    environment.addTemplate('chat_template', adaptedSource),
  )
  for (const [name, token] of Object.entries(specialTokens)) environment.addGlobal(name, token)
  return {
    variableNames: findVariableNames(environment, adaptedSource),
    render: (turns, addGenerationPrompt, variables) =>
      runWithErrorContext('TEMPLATE_RENDER_FAILED', `${label} failed to render the conversation`, () => {
        try {
          const messages = turns.map(({ weight: _, ...message }) => message)
          const context = { ...variables, messages, add_generation_prompt: addGenerationPrompt }
          return environment.renderTemplate('chat_template', context)
        } catch (error) {
          // MiniJinja wraps the message of raise_exception().
          throw (error as Error).cause ?? error
        }
      }),
  }
}

/** Creates transformers' Jinja environment, with Python's behavior wherever MiniJinja's differs. */
function createEnvironment(): Environment {
  const environment = new Environment()
  environment.trimBlocks = true
  environment.lstripBlocks = true
  environment.pycompat = true
  environment.debug = false
  environment.addGlobal('tools', null)
  environment.addGlobal('documents', null)
  environment.addGlobal('__whitespace', PYTHON_WHITESPACE)
  environment.addFunction('strftime_now', formatFixedDate)
  environment.addFunction('raise_exception', (message: unknown) => {
    throw new Error(String(message))
  })
  environment.addFilter('tojson', dumpJson)
  environment.addFilter(
    'trim',
    passState((state: State, value: unknown, characters?: string) =>
      stripCharacters(typeof value === 'string' ? value : state.applyFilter('string', value), characters),
    ),
  )
  environment.addFilter('__iterable', (value: unknown) => {
    if (value === null) throw new Error('it iterates over tools or documents, which are none')
    return value
  })
  const isCollection = (value: unknown): boolean =>
    value !== null && ['string', 'object', 'undefined'].includes(typeof value)
  environment.addTest('iterable', isCollection)
  environment.addTest('sequence', isCollection)
  return environment
}

const STRING_LITERAL = String.raw`"(?:\\[^]|[^"\\])*"|'(?:\\[^]|[^'\\])*'`
const JINJA_TAG = new RegExp(
  String.raw`\{#[^]*?#\}|\{%[-+]?\s*raw\s*[-+]?%\}[^]*?endraw|\{\{(?:${STRING_LITERAL}|[^"'])*?\}\}|\{%(?:${STRING_LITERAL}|[^"'])*?%\}`,
  'g',
)
const ARGUMENTLESS_STRIP = new RegExp(String.raw`${STRING_LITERAL}|\.([lr]?strip)\(\s*\)`, 'g')

/** Rewrites the constructs that cannot be changed through the environment. */
function adaptSource(source: string): string {
  return source.replace(/\r\n?/g, '\n').replace(JINJA_TAG, (tag) => {
    if (/^\{(#|%[-+]?\s*raw\b)/.test(tag)) return tag
    return tag
      // transformers' own tag only marks the assistant's text. Like `with`, it opens a scope.
      .replace(/^(\{%[-+]?\s*(?:end)?)generation\b/, '$1with')
      .replace(/^(\{%[-+]?\s*for\s[\w\s,]+\sin\s+(?:tools|documents))(?=\s*[-+]?%\})/, '$1|__iterable')
      .replace(ARGUMENTLESS_STRIP, (match, method?: string) => (method ? `.${method}(__whitespace)` : match))
  })
}

function findVariableNames(environment: Environment, source: string): Set<string> {
  // MiniJinja's analysis misses a variable that is read by its own assignment: `set x = x | default(1)`.
  const reassigned = source.matchAll(/\{%[-+]?\s*set\s+(\w+)\s*=(?=(?:(?!%\})[^])*?(?<![\w.'"])\1\b)/g)
  return new Set([
    ...environment.undeclaredVariablesInTemplate('chat_template'),
    ...reassigned.map((match) => match[1]!),
  ])
}
