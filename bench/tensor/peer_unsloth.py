"""Times Unsloth's training steps, and extrapolates to each job by token count: peer_unsloth.py WORKLOAD.json

Unsloth runs padding-free and without gradient checkpointing, its fastest setting. Set-up and saving are not timed.
"""

import json
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

if not find_spec("unsloth"):
    print("The worker's Python has no Unsloth, so its benchmarks are skipped.", file=sys.stderr)
    sys.exit()
workload_path = Path(sys.argv[1])
os.environ |= {"UNSLOTH_DISABLE_STATISTICS": "1", "UNSLOTH_AUTO_INSTALL": "0", "HF_HUB_OFFLINE": "1"}
os.chdir(workload_path.parent)  # Unsloth writes generated code to the working directory.
result_stream, sys.stdout = sys.stdout, sys.stderr

# Unsloth patches the other libraries, so it must be imported first.
from unsloth import FastLanguageModel  # noqa: E402, I001
import torch  # noqa: E402
from datasets import Dataset  # noqa: E402
from transformers import TrainerCallback  # noqa: E402
from trl import SFTConfig, SFTTrainer  # noqa: E402

WARM_UP_STEPS, ROWS_PER_STEP = 6, 16
# By job: the rows in a micro-batch, and the number of steps. The long rows of a whole step exceed the memory.
SETTINGS = {"train": (16, 36), "trainSeeds": (16, 66), "trainMarker": (4, 16)}
MODULES = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


class StepTimer(TrainerCallback):
    """Synchronises only at the two ends of the timed steps, so that the host can run ahead in between."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
        if state.global_step in (WARM_UP_STEPS, state.max_steps):
            torch.cuda.synchronize()
            self.times.append(time.perf_counter())


workload = json.loads(workload_path.read_bytes())
lora = next(iter(workload["trainings"].values()))["request"]["lora"]
torch.backends.cuda.enable_cudnn_sdp(False)
model, tokenizer = FastLanguageModel.from_pretrained(
    workload["model"]["name"],
    max_seq_length=2048,
    load_in_4bit=False,
    dtype=torch.bfloat16,
    use_gradient_checkpointing=False,
)
model = FastLanguageModel.get_peft_model(
    model,
    r=lora["rank"],
    lora_alpha=lora["alpha"],
    use_rslora=lora["rsLora"],
    lora_dropout=0,
    target_modules=MODULES,
    use_gradient_checkpointing=False,
)
for name, training in workload["trainings"].items():
    batch_size, step_count = SETTINGS[name]
    rows, timer = training["request"]["rows"][: ROWS_PER_STEP * step_count], StepTimer()
    examples = [
        {"input_ids": row["tokens"], "completion_mask": [0] * row["lossAt"][0] + [1] * len(row["lossAt"])}
        for row in rows
    ]
    config = SFTConfig(
        output_dir="unsloth",
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=ROWS_PER_STEP // batch_size,
        max_steps=step_count,
        learning_rate=1e-5,
        optim="adamw_torch_fused",
        bf16=True,
        gradient_checkpointing=False,
        max_length=2048,
        completion_only_loss=True,
        report_to="none",
        save_strategy="no",
        logging_steps=1000,
        disable_tqdm=True,
    )
    dataset = Dataset.from_list(examples)
    SFTTrainer(
        model=model, processing_class=tokenizer, train_dataset=dataset, args=config, callbacks=[timer]
    ).train()
    step_seconds = (timer.times[1] - timer.times[0]) / (step_count - WARM_UP_STEPS)
    seconds = step_seconds * step_count * training["tokenCount"] / sum(len(row["tokens"]) for row in rows)
    print(json.dumps({"name": f"{name}.unsloth", "seconds": seconds, "values": []}), file=result_stream, flush=True)
