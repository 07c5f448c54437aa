"""Applies chat templates with transformers. Reads a JSON list of jobs, and writes one list of results per job."""

# ruff: noqa: E402
import json
import sys
from datetime import datetime

sys.modules["torch"] = None  # Tokenizers do not need it, and it takes seconds to import.

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils


class FixedDate(datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2024, 7, 26)


def apply_template(tokenizer, messages, options):
    try:
        return dict(tokenizer.apply_chat_template(messages, return_dict=True, **options))
    except Exception as error:
        return {"error": str(error)}


def run_job(job):
    backend = Tokenizer.from_str(json.dumps(job["tokenizer"]))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=job["template"]
    )
    return [apply_template(tokenizer, call["messages"], call["options"]) for call in job["calls"]]


chat_template_utils.datetime = FixedDate
json.dump([run_job(job) for job in json.load(sys.stdin)], sys.stdout)
