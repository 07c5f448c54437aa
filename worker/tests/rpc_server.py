"""Calls a test function for each line `[name, ...arguments]` on standard input, so that Python starts only once."""

import json
import sys
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import checkpoints  # noqa: E402
import families  # noqa: E402
import fast_paths  # noqa: E402
import faults  # noqa: E402
import fused_mlp  # noqa: E402
import gpu  # noqa: E402
import reference  # noqa: E402

modules = checkpoints, families, fast_paths, faults, fused_mlp, gpu, reference
functions = {name: value for module in modules for name, value in vars(module).items()}
response_stream, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    name, *arguments = json.loads(line)
    try:
        response = {"value": functions[name](*arguments)}
    except Exception:
        response = {"error": traceback.format_exc()}
    print(json.dumps(response), file=response_stream, flush=True)
