/** The stable identifier of an error's cause. Messages may change between releases, and codes do not. */
export type ErrorCode =
  // Specs and claims
  /** A study declares two arms with the same name in one spec file. */
  | 'DUPLICATE_ARM_NAME'
  /** A claim uses `underTest()` with no fallback, outside `claimcheck check`. */
  | 'NO_ADAPTER_UNDER_TEST'
  /** The step passed to `at()` is not a step of the training run. */
  | 'CHECKPOINT_OUT_OF_RANGE'
  /** Neither the study nor the adapter's config names a base model. */
  | 'MISSING_MODEL'
  /** An argument of a spec builder has the wrong type or an invalid value. */
  | 'INVALID_ARGUMENT'
  /** `until()` found no checkpoint whose estimate is in the band. */
  | 'NO_CHECKPOINT_IN_BAND'
  /** A spec builder received more arguments than it accepts. */
  | 'TOO_MANY_ARGUMENTS'
  /** A value that must be a measure is not one. */
  | 'INVALID_MEASURE'
  /** A value that must be a criterion is not one. */
  | 'INVALID_CRITERION'
  /** A claim has no measure, or an ordering has fewer than two. */
  | 'TOO_FEW_MEASURES'
  /** A claim with `scope: 'recipe'` has fewer than two training seeds. */
  | 'TOO_FEW_SEEDS'
  /** The operands of `minus()` have different units. */
  | 'UNIT_MISMATCH'
  /** `never()` or `always()` is applied to a measure that is not a binary rate. */
  | 'BINARY_MEASURE_REQUIRED'
  /** A criterion's threshold is outside the range of its measure. */
  | 'THRESHOLD_OUT_OF_RANGE'
  /** A criterion accepts every value of its measure, or all but one. */
  | 'VACUOUS_CRITERION'
  /** Two compared measures have the same prompts and the same weights. */
  | 'SELF_COMPARISON'
  /** A measure compares the base model with itself, as `gain()` of `study.base` does. */
  | 'BASE_SELF_COMPARISON'
  /** A claim uses the probes on which `until()` selected its checkpoint. */
  | 'SELECTION_BIAS'
  /** A measure's value on a probe is not a finite number. */
  | 'NON_FINITE_MEASURE'
  /** A probe set contains the same probe or id twice. */
  | 'DUPLICATE_PROBE'
  /** A probe has no target, and the measure requires one. */
  | 'MISSING_TARGET'
  /** `callsTool()` tests for a tool that no probe defines. */
  | 'TOOL_NOT_OFFERED'
  /** A user function reads a field that probes do not have. */
  | 'UNKNOWN_PROBE_FIELD'
  /** A measure reads a field that the recording lacks. */
  | 'FIELD_NOT_RECORDED'
  /** A condition returned a value that is not a boolean. */
  | 'NON_BOOLEAN_CONDITION'
  /** A condition returned different values for the same probe. */
  | 'STATEFUL_CONDITION'
  /** The pattern of `matches()` has the y flag. */
  | 'STICKY_PATTERN'
  /** A text measure searches for a stop token, which completions never contain. */
  | 'STOP_TOKEN_SEARCH'
  /** `part` is `'reasoning'`, and no completion has a reasoning block. */
  | 'NO_REASONING_BLOCK'
  /** No cell of the run has a counterpart in the baseline. */
  | 'NO_COMPARABLE_BASELINE'
  /** Too many consecutive draws of a space ask a training question. */
  | 'SPACE_NOT_HELD_OUT'
  /** A claim about a space has `population: 'fixed'`. */
  | 'FIXED_POPULATION_OF_SPACE'
  /** A `never()` or `always()` claim uses both a space and a probe set. */
  | 'MIXED_SPACE_AND_PROBE_SET'
  // Statistics
  /** A sample has no probes. */
  | 'EMPTY_SAMPLE'
  /** A list of seeds contains the same seed twice. */
  | 'DUPLICATE_SEED'
  /** Two probes have the same id. */
  | 'DUPLICATE_PROBE_ID'
  /** A sample's values or cluster ids do not match its probe and seed counts. */
  | 'SAMPLE_SHAPE_MISMATCH'
  /** A value is not finite, or is outside its sample's support or declared range. */
  | 'INVALID_SAMPLE_VALUE'
  /** A sample's mean or custom statistic is NaN or infinite. */
  | 'NON_FINITE_STATISTIC'
  /** The probe sets of two combined measures are neither identical nor disjoint. */
  | 'PARTIAL_PROBE_OVERLAP'
  /** Two paired measures assign a probe to different clusters. */
  | 'CLUSTER_MISMATCH'
  /** The requested interval method does not apply to the measure. */
  | 'INAPPLICABLE_INTERVAL_METHOD'
  /** A criterion accepts no value. */
  | 'EMPTY_ACCEPTANCE_REGION'
  /** `unseenSeedBound` is set for a measure that has no training seeds. */
  | 'TRAINING_SEEDS_REQUIRED'
  /** A tolerance is out of range. */
  | 'INVALID_TOLERANCE'
  /** A confidence level is outside [0.5, 1). */
  | 'INVALID_CONFIDENCE_LEVEL'
  /** `method`, `scope`, `population`, `draws` or `unseenSeedBound` has an invalid value. */
  | 'INVALID_STATS_OPTION'
  /** The threshold, margin or power of a sample size calculation is out of range. */
  | 'INVALID_POWER_ANALYSIS'
  // Data files
  /** A data file is missing, is not a file, or cannot be read. */
  | 'UNREADABLE_DATA_FILE'
  /** No parser is registered for a data file's extension. */
  | 'UNSUPPORTED_DATA_FORMAT'
  /** A data file exceeds the limit on size, rows, JSON values or nesting depth. */
  | 'DATA_LIMIT_EXCEEDED'
  /** A data file has no rows. */
  | 'EMPTY_DATA_FILE'
  /** A data file is neither UTF-8 nor UTF-16 with a byte-order mark. */
  | 'INVALID_TEXT_ENCODING'
  /** A data file or a table cell has a JSON syntax error. */
  | 'INVALID_JSON_SYNTAX'
  /** A data file does not have the structure that its extension implies. */
  | 'INVALID_DATA_FILE'
  /** A table's header is missing or repeated. */
  | 'INVALID_TABLE_HEADER'
  /** A table row has an unclosed quote or the wrong number of cells. */
  | 'INVALID_TABLE_ROW'
  /** The spaces around an unquoted cell may be either padding or text. */
  | 'AMBIGUOUS_WHITESPACE'
  /** Two columns or JSON keys map to the same field. */
  | 'DUPLICATE_COLUMN'
  /** An unknown column is a typo of a field, or holds part of the conversation. */
  | 'UNSUPPORTED_COLUMN'
  /** A row lacks a required value. */
  | 'MISSING_FIELD'
  /** A value in a row has the wrong type or is out of range. */
  | 'INVALID_FIELD_VALUE'
  /** A row has two fields that cannot be combined. */
  | 'CONFLICTING_FIELDS'
  /** A turn in a data file has an unknown role or an unsupported field. */
  | 'INVALID_TURN'
  /** A row or a turn is marked as undesirable, excluded or weighted. */
  | 'UNSUPPORTED_TRAINING_FLAG'
  /** A data file holds pairs of chosen and rejected answers. */
  | 'UNSUPPORTED_PREFERENCE_PAIRS'
  /** A row or a turn holds an image, audio or video. */
  | 'UNSUPPORTED_MEDIA'
  /** The answers of a multiple-choice file fit two formats that select different choices. */
  | 'AMBIGUOUS_ANSWER'
  /** The last row of a table of results is a total or a mean. */
  | 'SUMMARY_ROW'
  /** The same file of results is given twice. */
  | 'DUPLICATE_DATA_FILE'
  /** A file of results holds more than one arm, probe set or reading. */
  | 'MULTIPLE_CELLS_IN_FILE'
  /** The probes of two files or seeds cannot be paired. */
  | 'MISMATCHED_PROBES'
  /** Two result files have different documents under one probe id. */
  | 'MISMATCHED_DOCUMENTS'
  /** Another tool's log is of a run that failed, was interrupted or was truncated. */
  | 'INCOMPLETE_RUN'
  /** A sample in a result file has an error instead of a score. */
  | 'SAMPLE_ERROR'
  /** A `where` condition cannot be parsed. */
  | 'INVALID_CONDITION'
  /** No row of a run meets the `where` conditions. */
  | 'NO_MATCHING_ROWS'
  /** A seed is repeated, has two values, or is given for only some results. */
  | 'INCONSISTENT_SEEDS'
  /** Two files or seeds assign a probe to different clusters. */
  | 'INCONSISTENT_CLUSTERS'
  // Models, adapters and tokenizers
  /** A model or adapter name is neither a directory nor a repository that the Hub serves. */
  | 'MODEL_NOT_FOUND'
  /** A directory or repository has no config.json. */
  | 'NOT_A_MODEL'
  /** A directory or repository has no adapter_config.json. */
  | 'NOT_AN_ADAPTER'
  /** An adapter's `subfolder` is outside its source. */
  | 'INVALID_SUBFOLDER'
  /** A revision is malformed, or does not apply to a local directory. */
  | 'INVALID_REVISION'
  /** The Hub repository has no such revision. */
  | 'REVISION_NOT_FOUND'
  /** The Hub repository is gated, and no token with access is set. */
  | 'GATED_REPOSITORY'
  /** A file is not cached, and HF_HUB_OFFLINE is set. */
  | 'HUB_OFFLINE'
  /** The connection to the Hub failed or timed out. */
  | 'HUB_UNREACHABLE'
  /** The Hub responded with a rate limit, a server error or an unexpected status. */
  | 'HUB_HTTP_ERROR'
  /** HF_ENDPOINT is not an HTTP or HTTPS URL. */
  | 'INVALID_HUB_ENDPOINT'
  /** A download from the Hub has the wrong SHA-256 or length. */
  | 'CORRUPT_DOWNLOAD'
  /** A file of a model or adapter cannot be read or parsed. */
  | 'UNREADABLE_MODEL_FILE'
  /** An adapter has no weights file. */
  | 'MISSING_ADAPTER_WEIGHTS'
  /** An adapter's only weights file is a pickle. */
  | 'PICKLED_ADAPTER'
  /** An adapter is not a LoRA for a causal language model. */
  | 'UNSUPPORTED_ADAPTER_TYPE'
  /** An adapter was trained on a base model other than the given model. */
  | 'BASE_MODEL_MISMATCH'
  /** The weights of an adapter's base model cannot be compared with those of the given model. */
  | 'BASE_MODEL_UNVERIFIED'
  /** A model, or an adapter with its own vocabulary, has no tokenizer.json. */
  | 'MISSING_TOKENIZER'
  /** A tokenizer cannot be built, or lacks a special token that its chat template uses. */
  | 'INVALID_TOKENIZER'
  /** A tokenizer has no end-of-turn token. */
  | 'MISSING_END_OF_TURN'
  /** `endOfTurn` is `'newline'`, and the chat template writes no newline after a turn. */
  | 'MISSING_NEWLINE_TOKEN'
  /** A chat template does not compile, or none of several is named "default". */
  | 'INVALID_CHAT_TEMPLATE'
  /** A chat template raised an error for a conversation. */
  | 'TEMPLATE_RENDER_FAILED'
  /** A chat template omits the text of a turn. */
  | 'TEMPLATE_DROPS_TURN'
  /** A chat template trims or rewrites the target. */
  | 'TEMPLATE_ALTERS_TARGET'
  /** A chat template does not read a given variable. */
  | 'UNKNOWN_TEMPLATE_VARIABLE'
  /** A template variable is reserved, or a thinking switch is not a boolean. */
  | 'INVALID_TEMPLATE_VARIABLE'
  /** A training turn has a reasoning block, and the thinking switch is false. */
  | 'REASONING_DISABLED'
  /** A turn or a target contains a control token. */
  | 'CONTROL_TOKEN_IN_TEXT'
  /** No token precedes the slot. */
  | 'EMPTY_PROMPT'
  /** A target to score is empty. */
  | 'EMPTY_TARGET'
  /** The vocabulary cannot represent a target. */
  | 'TARGET_NOT_IN_VOCABULARY'
  /** A target and the text before it merge into one token. */
  | 'NO_TOKEN_BOUNDARY'
  /** A target and the end of the turn merge into one token. */
  | 'TARGET_MERGES_WITH_END_OF_TURN'
  /** A training row has no token on which to compute loss. */
  | 'NOTHING_TO_TRAIN'
  // The store and recordings
  /** A file system error occurred while reading the store. */
  | 'STORE_READ_FAILED'
  /** A file system error occurred while writing to the store. */
  | 'STORE_WRITE_FAILED'
  /** A recording does not match the recording schema. */
  | 'INVALID_RECORDING'
  /** A replayed recording has no cell with the requested name and seed. */
  | 'RECORDING_CELL_MISSING'
  /** The recorded cell was measured with another model, arm definition, template or probes. */
  | 'RECORDING_INPUTS_CHANGED'
  /** A local model or adapter was modified or removed after the cell was recorded. */
  | 'RECORDING_FILES_CHANGED'
  /** claimcheck 0.1.0 recorded the cell with other prompts or decoding parameters. */
  | 'RECORDING_PROMPTS_CHANGED'
  /** The recorded cell has missing or extra observations. */
  | 'RECORDING_OBSERVATIONS_MISMATCH'
  /** A later release of claimcheck wrote the store, recording or result. */
  | 'UNSUPPORTED_FORMAT_VERSION'
  // Execution
  /** A spec names a back end that is not in the `backends` config field. */
  | 'UNKNOWN_BACKEND'
  /** A cell requires a capability that its back end lacks. */
  | 'UNSUPPORTED_CAPABILITY'
  /** A back end reported two different fingerprints within one run. */
  | 'BACKEND_FINGERPRINT_CHANGED'
  /** A probe's question is also in the arm's training rows. */
  | 'PROBES_NOT_HELD_OUT'
  /** A response before the slot already contains the target. */
  | 'TARGET_IN_RESPONSE'
  /** A probe or training row exceeds the model's context length or `recipe.maxTokens`. */
  | 'SEQUENCE_TOO_LONG'
  /** A comparison with the base model uses a token that only the adapter's tokenizer has. */
  | 'TOKEN_NOT_IN_BASE_MODEL'
  /** Too many frozen replies reached `maxTokens`. */
  | 'FROZEN_REPLIES_TRUNCATED'
  /** A frozen reply ended inside its reasoning block. */
  | 'FROZEN_REPLY_REASONING_OPEN'
  /** A frozen reply contains a token id that the tokenizer lacks. */
  | 'FROZEN_REPLY_UNKNOWN_TOKEN'
  /** The back end returns the base model's scores for an adapter. */
  | 'ADAPTER_HAS_NO_EFFECT'
  /** The training loss is not finite. */
  | 'TRAINING_DIVERGED'
  /** The back end returned no adapter for a requested training step. */
  | 'MISSING_CHECKPOINT'
  /** The back end returned no finite result for a probe. */
  | 'MEASUREMENT_FAILED'
  // Back ends
  /** No attempt at a request received a response. */
  | 'CONNECTION_FAILED'
  /** A back end returned an HTTP status of 300 or above. */
  | 'HTTP_ERROR'
  /** A request failed for a reason that a retry cannot fix, such as a response that is not JSON. */
  | 'REQUEST_FAILED'
  /** A back end's response does not match its schema. */
  | 'INVALID_RESPONSE'
  /** A back end returned log-probabilities that no distribution can produce. */
  | 'INVALID_LOG_PROBS'
  /** An inference server returned no finite log-probability for a requested token. */
  | 'MISSING_TOKEN_SCORE'
  /** CLAIMCHECK_TOKEN is unset or malformed. */
  | 'INVALID_AUTH_TOKEN'
  /** A back end's weights, versions or settings changed during the run. */
  | 'BACKEND_CHANGED'
  /** A back end was called after it was closed. */
  | 'BACKEND_CLOSED'
  /** The worker uses another version of the protocol. */
  | 'PROTOCOL_VERSION_MISMATCH'
  /** The worker's Python environment could not be installed. */
  | 'WORKER_INSTALL_FAILED'
  /** The worker could not be spawned, or exited before it was listening. */
  | 'WORKER_START_FAILED'
  /** The worker process exited or hung, and was not restarted again. */
  | 'WORKER_CRASHED'
  /** The worker accepted a job and reported that it failed. */
  | 'WORKER_JOB_FAILED'
  /** An inference server must be restarted with other options. */
  | 'SERVER_MISCONFIGURED'
  /** A file that an inference server has loaded does not exist on this machine. */
  | 'SERVED_FILE_NOT_FOUND'
  /** A GGUF file cannot be parsed. */
  | 'INVALID_GGUF'
  /** An inference server's weights differ from the requested model's. */
  | 'SERVED_MODEL_MISMATCH'
  /** An inference server's weights cannot be verified, and `assumeBase` does not name them. */
  | 'SERVED_MODEL_UNVERIFIED'
  /** The adapter that an inference server has loaded differs from the requested one. */
  | 'SERVED_ADAPTER_MISMATCH'
  /** An adapter uses a feature that an inference server may ignore or apply differently. */
  | 'UNSUPPORTED_SERVER_ADAPTER'
  /** An inference server has not loaded the adapter, or cannot load it. */
  | 'ADAPTER_NOT_LOADED'
  /** An adapter changes an inference server's scores no more than noise does. */
  | 'ADAPTER_NOT_APPLIED'
  /** An adapter's tensors do not match the model's modules or shapes. */
  | 'ADAPTER_MODEL_MISMATCH'
  /** An adapter's tensors have another rank than its config. */
  | 'ADAPTER_RANK_MISMATCH'
  /** An adapter's files changed during the run. */
  | 'ADAPTER_CHANGED'
  /** An adapter's files could not be read or copied for a back end. */
  | 'ADAPTER_TRANSFER_FAILED'
  /** An adapter that was downloaded from the worker does not match its digest. */
  | 'DOWNLOADED_ADAPTER_MISMATCH'
  /** A file could not be written because the disk is full. */
  | 'DISK_FULL'
  /** The module of a user-defined back end cannot be imported. */
  | 'BACKEND_MODULE_IMPORT_FAILED'
  /** A user-defined back end does not implement the back-end interface. */
  | 'INVALID_BACKEND_MODULE'
  // Commands, config and runs
  /** A command-line option or argument has an invalid value. */
  | 'INVALID_OPTION'
  /** A command-line option is given without another that it requires. */
  | 'MISSING_OPTION'
  /** Two options are given that cannot be combined. */
  | 'CONFLICTING_OPTIONS'
  /** The config file, a plugin option or an environment variable is invalid. */
  | 'INVALID_CONFIG'
  /** `--target` differs from a target in the probe file. */
  | 'CONFLICTING_TARGETS'
  /** Probes end with an assistant turn, and `--last-answer` is not given. */
  | 'LAST_ANSWER_REQUIRED'
  /** An output path holds a file or directory that the command may not overwrite. */
  | 'OUTPUT_PATH_EXISTS'
  /** `claimcheck init` could not write a file. */
  | 'INIT_WRITE_FAILED'
  /** `claimcheck record` wrote nothing because the run had errors. */
  | 'RECORDING_NOT_WRITTEN'
  /** No claim uses the arm that STUDY/ARM names. */
  | 'UNKNOWN_ARM'
  /** The specs give one STUDY/ARM several definitions. */
  | 'AMBIGUOUS_ARM'
  /** A command or option requires a trained arm, and the arm is a base model or an existing adapter. */
  | 'ARM_NOT_TRAINED'
  /** A command requires an arm's weights, and its study is replayed from a recording. */
  | 'ARM_IS_REPLAYED'
  /** No claim measures the checkpoint to export. */
  | 'UNMEASURED_CHECKPOINT'
  /** `claimcheck export` wrote nothing, because the run had errors or a write failed. */
  | 'EXPORT_NOT_WRITTEN'
  /** `--push` is given, and there is no Hub token. */
  | 'MISSING_HUB_TOKEN'
  /** The repository of `--push` is public and `--public` is not given, or the reverse. */
  | 'REPOSITORY_VISIBILITY_MISMATCH'
  /** The repository of `--push` has files, and `--update` is not given. */
  | 'REPOSITORY_NOT_EMPTY'
  /** A request of `--push` failed. */
  | 'HUB_UPLOAD_FAILED'
  /** `claimcheck cache migrate` found no version 1 entries. */
  | 'NOTHING_TO_MIGRATE'
  /** A `specs` glob or a path filter matches no file. */
  | 'NO_SPEC_FILES'
  /** The selected spec files ran or declared no claim. */
  | 'NO_CLAIMS'
  /** A spec runs under a vitest that lacks the claimcheck plugin. */
  | 'PLUGIN_NOT_LOADED'
  /** `toHold` was called outside a test. */
  | 'MATCHER_OUTSIDE_TEST'
  /** A test ended before its claim had a verdict. */
  | 'CLAIM_NOT_AWAITED'
  /** A claim has a verdict other than the expected one. */
  | 'CLAIM_FAILED'
  /** A spec uses `.only` in a run that does not allow it. */
  | 'ONLY_NOT_ALLOWED'
  /** The run ended before a test or a measurement finished. */
  | 'RUN_INTERRUPTED'
  /** Seeds are given, but no claim uses a trained arm. */
  | 'UNUSED_SEEDS'
  /** No claim uses the adapter under test. */
  | 'UNUSED_ADAPTER'
  /** A back-end option is given, but every cell is replayed. */
  | 'UNUSED_BACKEND_OPTION'
  /** The baseline recording is also replayed, so it would be compared with itself. */
  | 'BASELINE_IS_REPLAYED'
  /** The `--against` adapter has the same weights as the adapter under test. */
  | 'AGAINST_SAME_ADAPTER'
  /** A module in `reporters` cannot be imported, or does not export a reporter. */
  | 'REPORTER_LOAD_FAILED'
  /** A reporter threw an error. */
  | 'REPORTER_FAILED'
  // Any JSON file
  /** The file is missing, or is not JSON. */
  | 'UNREADABLE_JSON_FILE'
  /** The file is JSON, but not a store, recording or result of the expected shape. */
  | 'INVALID_FILE_FORMAT'
  /** claimcheck did not raise the error. A spec's own code may have. */
  | 'UNEXPECTED'
