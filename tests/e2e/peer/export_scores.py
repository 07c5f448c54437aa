"""Runs the loading code in an exported model card, and prints PEFT's log-probability for each row of an export."""

import json
import re
import sys
from pathlib import Path

import pandas
import torch

table = pandas.read_json(sys.argv[1], lines=True).query("reading == 'slot' and seed == 2 and step != step")
namespace = {}
exec(re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1], namespace)
model, tokenizer = namespace["model"], namespace["tokenizer"]


@torch.no_grad()
def compute_log_prob(row):
    inputs = tokenizer.apply_chat_template(
        row.messages, add_generation_prompt=True, return_tensors="pt", **namespace.get("variables", {})
    )
    [target] = tokenizer.encode(row.target, add_special_tokens=False)
    return model(**inputs).logits[0, -1].log_softmax(-1)[target].item()


scores = [
    {"peft": compute_log_prob(row), "ours": row.logProb, "base": row.baseLogProb} for row in table.itertuples()
]
print(json.dumps(scores))
