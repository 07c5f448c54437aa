"""lm-evaluation-harness's log-likelihoods, from text, with its own chat template, tokenizer and PEFT loading.

lm_eval_scores.py MODEL ADAPTER PROBES.jsonl
"""

import json
import sys
from pathlib import Path

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

model, adapter, probes = sys.argv[1:]
harness = HFLM(model, peft=adapter, dtype="float32", device="cpu", batch_size=8)
requests = []
for index, probe in enumerate(map(json.loads, Path(probes).read_text(encoding="utf-8").splitlines())):
    turns = [{"role": "user", "content": probe["prompt"]}]
    if "response" in probe:
        turns.append({"role": "assistant", "content": probe["response"]})
    context = harness.apply_chat_template(turns, add_generation_prompt="response" not in probe)
    requests.append(Instance("loglikelihood", {}, (context, probe["target"]), index))
print(json.dumps(harness.loglikelihood(requests, disable_tqdm=True)))
