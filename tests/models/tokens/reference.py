"""Builds small tokenizers and encodes each conversation with transformers. Reads and writes JSON."""

# ruff: noqa: E402
import json
import sys
from datetime import datetime
from pathlib import Path

sys.modules["torch"] = None  # Tokenizers do not need it, and it takes seconds to import.

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

PLACEHOLDER = "\ue000"
WORD_PATTERN = r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


class FixedDate(datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2024, 7, 26)


chat_template_utils.datetime = FixedDate


def train_byte_level(spec, corpus):
    tokenizer = Tokenizer(models.BPE())
    if spec.get("nfc"):
        tokenizer.normalizer = normalizers.NFC()
    byte_level = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre.Sequence([pre.Split(Regex(WORD_PATTERN), "isolated"), byte_level])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    return tokenizer


def train_sentence_piece(spec, corpus):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    # Trained across spaces, so that it matters whether the text is split at them.
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)
    reserved = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=480, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator([text for text in corpus if text.isascii()], trainer)
    tokenizer = Tokenizer.from_str(json.dumps({**json.loads(tokenizer.to_str()), "added_tokens": []}))
    if spec["kind"] == "prepend":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=spec["kind"], split=spec["kind"] == "always")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def build_tokenizer(directory, spec, corpus):
    tokenizer = (train_byte_level if spec["kind"] == "bytes" else train_sentence_piece)(spec, corpus)
    tokenizer.add_special_tokens(spec["special"])
    tokenizer.add_special_tokens(
        [AddedToken(token, rstrip=True, normalized=False) for token in spec.get("rstrip", [])]
    )
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in spec.get("plain", [])])
    if spec.get("addsBos"):
        bos = spec["config"]["bos_token"]
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    template = spec["template"]
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    directory.mkdir()
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "config.json").write_text("{}")
    (directory / "tokenizer_config.json").write_text(json.dumps({**spec["config"], "chat_template": template}))
    if "jinja" in spec:
        (directory / "chat_template.jinja").write_text(spec["jinja"])
    return PreTrainedTokenizerFast.from_pretrained(directory)


def encode_case(tokenizer, end, case):
    """Returns the conversation's ids, and the indices of the target and the end of turn, found by offsets."""
    turns, target = case["turns"], case["target"]
    history, prefill = (turns[:-1], turns[-1]["content"]) if turns[-1]["role"] == "assistant" else (turns, "")

    def render_finished(text):
        messages = [*history, {"role": "assistant", "content": prefill + text}]
        return tokenizer.apply_chat_template(messages, tokenize=False)

    head, tail = render_finished(PLACEHOLDER).split(PLACEHOLDER)
    served = {"conversation": history, "add_generation_prompt": True, "enable_thinking": False}
    prompt = tokenizer.apply_chat_template(**served, tokenize=False)
    space = " " if prompt.endswith("[/INST]") else ""
    context = prompt + space + prefill if prefill else prompt
    prompt_ids = tokenizer.encode(context, add_special_tokens=False)
    if render_finished(target) != head + target + tail:
        return {"failure": "trimmed", "promptIds": prompt_ids}
    text_with_target = prompt + space + prefill + target
    slot, stop = len(context), len(text_with_target)
    encoding = tokenizer(text_with_target + tail, add_special_tokens=False, return_offsets_mapping=True)
    ids, spans = encoding["input_ids"], encoding["offset_mapping"]
    if not prefill and end != "<|endoftext|>" and ids[: len(prompt_ids)] != prompt_ids:
        return {"failure": "mergedWithPrompt", "promptIds": prompt_ids}
    if any(left < slot < right for left, right in spans):
        return {"failure": "merged", "promptIds": prompt_ids}
    start = sum(left < slot for left, _ in spans)
    merges_with_end = any(left < stop < right for left, right in spans)
    stop = sum(left < stop for left, _ in spans)
    return {
        "promptIds": prompt_ids,
        "ids": ids,
        "start": start,
        "stop": stop,
        "mergesWithEnd": merges_with_end,
        "end": ids.index(tokenizer.convert_tokens_to_ids(end), stop),
    }


def main():
    job = json.load(sys.stdin)
    tokenizers = {
        name: build_tokenizer(Path(job["directory"], name), spec, job["corpus"])
        for name, spec in job["small"].items()
    }
    automatic = {}
    for name, spec in job["hub"].items():
        tokenizers[name] = PreTrainedTokenizerFast.from_pretrained(spec["directory"], eos_token=spec["end"])
        automatic[name] = AutoTokenizer.from_pretrained(spec["directory"])
        automatic[name].save_pretrained(Path(job["directory"], "saved", name))
        for tokenizer in tokenizers[name], automatic[name]:
            tokenizer.chat_template = spec.get("plainFormat", tokenizer.chat_template)
            tokenizer.backend_tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)

    ends = {name: spec["end"] for name, spec in {**job["small"], **job["hub"]}.items()}

    def encode_cases(group):
        return {
            name: [encode_case(tokenizer, ends[name], case) for case in job["cases"]]
            for name, tokenizer in group.items()
        }

    json.dump({"byFile": encode_cases(tokenizers), "automatic": encode_cases(automatic)}, sys.stdout)


main()
