import * as z from 'zod'
import { ADAPTER_FILES } from '../../util/adapter-digest.ts'
import {
  digestSchema,
  generateResultSchema,
  identitySchema,
  jobSchema,
  createJobStateSchema,
  PROTOCOL_VERSION,
  scoreResultSchema,
  trainResultSchema,
} from './protocol.ts'

function toJsonSchema(schema: z.ZodType): object {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io: 'input' })
  return rest
}

const createJsonContent = (name: string) => ({
  'application/json': { schema: { $ref: `#/components/schemas/${name}` } },
})
const binarySchema = { type: 'string', contentMediaType: 'application/octet-stream' }
const createPathParameter = (name: string, schema: z.ZodType, description: string) => ({
  name,
  in: 'path',
  required: true,
  description,
  schema: toJsonSchema(schema),
})

/** Every error response has a plain-text body that gives the reason. */
const createErrorResponses = (reasons: Record<number, string>) =>
  Object.fromEntries(
    Object.entries({ ...reasons, 401: 'The token is missing or invalid.' }).map(([status, description]) => [
      status,
      { description, content: { 'text/plain': { schema: { type: 'string' } } } },
    ]),
  )

const jobStateResponse = {
  description: 'Sent when the job ends, or after half a second.',
  content: createJsonContent('JobState'),
}
const adapterDigestParameter = createPathParameter(
  'digest',
  digestSchema,
  "The SHA-256 of the two files' hexadecimal SHA-256s, joined.",
)

const jobOperations = {
  parameters: [createPathParameter('id', digestSchema, "The SHA-256 of the job's JSON, as sent.")],
  put: {
    summary: 'Start a job, unless it is already pending or done.',
    requestBody: { required: true, content: createJsonContent('Job') },
    responses: {
      200: jobStateResponse,
      ...createErrorResponses({
        400: 'The job is malformed.',
        403: "The operator has not allowed the job's model.",
        409: "The worker does not have the job's adapter. Upload it and resubmit the job.",
        413: 'The body or a sequence exceeds its size limit.',
        429: 'The queue is full. Retry-After gives the delay before a retry.',
      }),
    },
  },
  get: {
    summary: "Get a job's state.",
    responses: {
      200: jobStateResponse,
      ...createErrorResponses({ 404: 'The job does not exist. Resubmit it.' }),
    },
  },
  delete: {
    summary: 'Cancel a pending job, or delete one whose result has been collected.',
    responses: { 204: { description: 'The job was deleted.' }, ...createErrorResponses({}) },
  },
}

const adapterFormSchema = {
  type: 'object',
  properties: Object.fromEntries(ADAPTER_FILES.map((file) => [file, binarySchema])),
  required: ADAPTER_FILES,
}

/** The worker protocol, as published in schemas/openapi.json. */
export const openApiDocument = {
  openapi: '3.1.0',
  info: { title: 'claimcheck worker', version: String(PROTOCOL_VERSION) },
  security: [{ token: [] }],
  paths: {
    '/v1/identity': {
      get: {
        summary: 'Describe the worker.',
        responses: {
          200: { description: 'The worker.', content: createJsonContent('Identity') },
          ...createErrorResponses({}),
        },
      },
    },
    '/v1/jobs/{id}': jobOperations,
    '/v1/adapters/{digest}': {
      parameters: [adapterDigestParameter],
      put: {
        summary: 'Upload an adapter, its config first.',
        requestBody: { required: true, content: { 'multipart/form-data': { schema: adapterFormSchema } } },
        responses: {
          204: { description: 'The adapter is ready for use.' },
          ...createErrorResponses({
            400: 'The files do not match the digest, or the config is not allowed.',
            413: 'A file exceeds its size limit.',
            507: "The worker's disk is full.",
          }),
        },
      },
    },
    '/v1/adapters/{digest}/{file}': {
      parameters: [
        adapterDigestParameter,
        createPathParameter('file', z.enum(ADAPTER_FILES), 'One file of the PEFT adapter directory.'),
      ],
      get: {
        summary: 'Download one file of an adapter.',
        responses: {
          200: { description: 'The file.', content: { '*/*': { schema: binarySchema } } },
          ...createErrorResponses({ 404: 'The worker does not have this adapter.' }),
        },
      },
    },
  },
  components: {
    securitySchemes: { token: { type: 'http', scheme: 'bearer' } },
    schemas: {
      Identity: toJsonSchema(identitySchema),
      Job: toJsonSchema(jobSchema),
      JobState: toJsonSchema(
        createJobStateSchema(z.union([scoreResultSchema, generateResultSchema, trainResultSchema])),
      ),
    },
  },
}
