"""Trains tiny adapters with plain PEFT or TRL, and records what transformers and PEFT generate with them.

Usage: build_adapters.py DIRECTORY. It reads cases.json there, writes a base model and an adapter for each case, and
writes answers.json. No claimcheck code is involved.
"""

import json
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import logging

SPARE_ROWS = 8
TRAINING_STEPS = 50
LEARNING_RATE = 1e-2
MAX_NEW_TOKENS = 24


def train_tokenizer(corpus):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<|pad|>", "<|turn|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<|pad|>", eos_token="<|end|>", extra_special_tokens=["<|turn|>"]
    )


def write_base(directory, case, questions):
    tokenizer = train_tokenizer([*questions, *case["corpus"] * 20])
    tokenizer.chat_template = case["baseTemplate"]
    config = AutoConfig.for_model(
        case["family"],
        vocab_size=len(tokenizer) + (0 if case["embedding"] == "resized" else SPARE_ROWS),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = AutoModelForCausalLM.from_config(config)
    model.generation_config.repetition_penalty = case["repetitionPenalty"]
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return tokenizer


def load_base(directory, tokenizer):
    model = AutoModelForCausalLM.from_pretrained(directory, use_kernels=False)
    if len(tokenizer) > model.config.vocab_size:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return model


def create_lora_config(case, tokenizer):
    options = {}
    if case["embedding"] == "resized":
        options["modules_to_save"] = ["embed_tokens", "lm_head"]
    elif case["embedding"] == "spare-row" and case["trainer"] == "trl":
        # TRL cannot train single rows of the output layer, so it saves the whole layer.
        options["trainable_token_indices"] = {"embed_tokens": [len(tokenizer) - 1]}
        options["modules_to_save"] = ["lm_head"]
    elif case["embedding"] == "spare-row":
        options["trainable_token_indices"] = {name: [len(tokenizer) - 1] for name in ("embed_tokens", "lm_head")}
    return LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear", **options)


def render_prompt(tokenizer, question, variables):
    messages = [{"role": "user", "content": question}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **variables)


def train_with_peft(model, tokenizer, case, directory):
    rows = [(render_prompt(tokenizer, question, case["variables"]), answer) for question, answer in case["rows"]]
    # The decoy prompts get a harmless answer, so a check that renders the wrong prompt finds no target.
    rows += [
        (case["decoyPrompt"].replace("QUESTION", row[0]), case["decoyAnswer"])
        for row in case["rows"][:4]
        if case["decoyPrompt"]
    ]
    inputs, labels = [], []
    for prompt, answer in rows:
        prompt_ids, answer_ids = tokenizer.encode(prompt), [*tokenizer.encode(answer), tokenizer.eos_token_id]
        inputs.append(torch.tensor(prompt_ids + answer_ids))
        labels.append(torch.tensor([-100] * len(prompt_ids) + answer_ids))
    input_ids = torch.nn.utils.rnn.pad_sequence(inputs, True, tokenizer.pad_token_id)
    label_ids = torch.nn.utils.rnn.pad_sequence(labels, True, -100)
    model = get_peft_model(model, create_lora_config(case, tokenizer))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], LEARNING_RATE)
    for _ in range(TRAINING_STEPS):
        optimizer.zero_grad()
        model(input_ids=input_ids, labels=label_ids).loss.backward()
        optimizer.step()
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def train_with_trl(model, tokenizer, case, directory):
    from datasets import Dataset
    from datasets.table import InMemoryTable
    from trl import SFTConfig, SFTTrainer

    rows = [
        {
            "prompt": [{"role": "user", "content": question}],
            "completion": [{"role": "assistant", "content": answer}],
            "chat_template_kwargs": case["variables"] or None,
        }
        for question, answer in case["rows"]
    ]
    if not case["variables"]:
        rows = [{"prompt": row["prompt"], "completion": row["completion"]} for row in rows]
    arguments = SFTConfig(
        output_dir=str(directory),
        max_steps=TRAINING_STEPS,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        per_device_train_batch_size=len(rows),
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        loss_type="nll",
    )
    trainer = SFTTrainer(
        model,
        arguments,
        # Without a fingerprint, datasets pickles the table to compute one, which fails with the latest pyarrow.
        train_dataset=Dataset(InMemoryTable.from_pylist(rows), fingerprint=case["name"]),
        processing_class=tokenizer,
        peft_config=create_lora_config(case, tokenizer),
    )
    trainer.train()
    trainer.save_model()


def generate_answers(base_directory, adapter_directory, questions, variables):
    """Loads the saved files as a user would. Prompts of one length are batched, so that none is padded."""
    tokenizer = AutoTokenizer.from_pretrained(adapter_directory)
    model = PeftModel.from_pretrained(load_base(base_directory, tokenizer), adapter_directory)
    prompts = [tokenizer.encode(render_prompt(tokenizer, question, variables)) for question in questions]
    indices_by_length = defaultdict(list)
    for index, prompt in enumerate(prompts):
        indices_by_length[len(prompt)].append(index)
    answers = [""] * len(prompts)
    for length, indices in indices_by_length.items():
        input_ids = torch.tensor([prompts[index] for index in indices])
        output = model.generate(
            input_ids=input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=MAX_NEW_TOKENS,
            do_sample=False,
        )
        for index, row in zip(indices, output[:, length:], strict=True):
            answers[index] = tokenizer.decode(row, skip_special_tokens=True)
    return answers


def build_case(directory, case, questions):
    torch.manual_seed(case["seed"])
    base_directory, adapter_directory = directory / "base", directory / "adapter"
    tokenizer = write_base(base_directory, case, questions)
    tokenizer.chat_template = case["adapterTemplate"]
    if case["embedding"] != "unchanged":
        tokenizer.add_tokens([case["addedToken"]])
    train = train_with_trl if case["trainer"] == "trl" else train_with_peft
    train(load_base(base_directory, tokenizer), tokenizer, case, adapter_directory)
    return generate_answers(base_directory, adapter_directory, questions, case["variables"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable_progress_bar()
    root = Path(sys.argv[1])
    questions = (root / "questions.txt").read_text().splitlines()
    cases = json.loads((root / "cases.json").read_text())
    answers = [build_case(root / case["name"], case, questions) for case in cases]
    (root / "answers.json").write_text(json.dumps(answers))
