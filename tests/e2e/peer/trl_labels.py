"""Prepares training files with TRL's SFTTrainer, and writes each row's ids and loss mask as JSON."""

import json
import sys
import tempfile

from datasets import Dataset
from datasets.table import InMemoryTable
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer


def prepare_row(tokenizer, model, row, directory):
    """Each row is its own data set, because Arrow would add the keys of other rows' tool calls to it."""
    arguments = SFTConfig(
        output_dir=directory,
        assistant_only_loss="messages" in row,
        max_length=None,
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    # Without a fingerprint, datasets pickles the table to compute one, which fails with the latest pyarrow.
    dataset = Dataset(InMemoryTable.from_pylist([row]), fingerprint="row")
    trainer = SFTTrainer(model=model, args=arguments, train_dataset=dataset, processing_class=tokenizer)
    batch = trainer.data_collator([trainer.train_dataset[0]])
    labels = batch["labels"][0].tolist()
    return {
        "tokens": batch["input_ids"][0].tolist(),
        # The first token has no prediction.
        "lossAt": [index for index, label in enumerate(labels) if label != -100 and index > 0],
    }


def main():
    job = json.load(sys.stdin)
    results = []
    for directory in job["directories"]:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(directory)
        model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), n_embd=4, n_layer=1, n_head=1))
        with tempfile.TemporaryDirectory() as output_directory:
            results.append([prepare_row(tokenizer, model, row, output_directory) for row in job["rows"]])
    with open(job["output"], "w") as file:
        json.dump(results, file)


main()
