"""Runs the engine on a real GPU, and can force the optimisations that a tiny job would not otherwise trigger."""

import math
import re
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from claimcheck_worker.engine import Engine, generate, gradients, mlp, model


@contextmanager
def record_fallbacks():
    """Yields a list that, on exit, holds the name of each option that a fallback disabled."""
    disabled_options = []
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        yield disabled_options
    for record in records:
        if match := re.match(r"The job continues more slowly with (\w+)=False", str(record.message)):
            disabled_options.append({"option": match[1], "message": str(record.message)})


def run_on_gpu(precision, compiled, jobs, adapter_directory, output_directory):
    """Trains, then scores and generates with `adapter_directory`. Returns the results and the fast paths used."""
    from claimcheck_worker.engine import attention_kernel, kernels

    engine, adapter_directory = Engine("cuda", precision), Path(adapter_directory)
    run_compiled_layer, calls = model.run_compiled_layer, []

    def record_call(*args, **kwargs):
        calls.append(1)
        return run_compiled_layer(*args, **kwargs)

    spied_functions = {
        "fused": (kernels, "run_backward"),
        "trainingGraph": (gradients, "capture_graph"),
        "decodingGraph": (generate, "capture_graph"),
        "paged": (attention_kernel, "run_paged_attention"),
    }
    with (
        patch.object(model, "COMPILE_THRESHOLD", 0 if compiled else math.inf),
        patch.object(gradients, "MIN_BUCKET_STEPS", 1),
        patch.object(model, "run_compiled_layer", record_call),
        record_fallbacks() as fallbacks,
        ExitStack() as stack,
    ):
        spies = {
            name: stack.enter_context(patch.object(*target, wraps=getattr(*target)))
            for name, target in spied_functions.items()
        }
        engine.train(jobs["train"], Path(output_directory), lambda _: None)
        calls.clear()
        reads = engine.score(jobs["score"], adapter_directory, lambda _: None)["reads"]
        fast_paths = {"compiled": bool(calls)}
        calls.clear()
        completions = engine.generate(jobs["generate"], adapter_directory, lambda _: None)["completions"]
    return {
        "reads": reads,
        "completions": completions,
        "fastPaths": fast_paths | {"compiledDecoding": bool(calls)} | {name: spies[name].called for name in spies},
        "fallbacks": fallbacks,
        "isHopper": mlp.supports_fused_mlp(engine.device),
    }


def sample_on_gpu(job, compiled):
    """Generates in float32, where the engine would not compile by itself. Also returns the number of captures."""
    prepare_decoding = model.Model.prepare_decoding
    with (
        patch.object(
            model.Model, "prepare_decoding", lambda self: replace(prepare_decoding(self), compiled=compiled)
        ),
        patch.object(generate, "capture_graph", wraps=generate.capture_graph) as capture_spy,
        record_fallbacks() as fallbacks,
    ):
        result = Engine("cuda", "float32").generate(job, None, lambda _: None)
    return result | {"fallbacks": fallbacks, "captureCount": capture_spy.call_count}
