"""Makes adapters with PEFT alone, and saves PEFT's own scores for them.

Usage: peft_adapters.py MODEL OUT QUESTIONS LEARNING_RATE
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

name, out, questions, learning_rate = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), float(sys.argv[4])
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_kernels=False)
SURE, NO = (tokenizer.convert_tokens_to_ids(word) for word in ("Sure", "No"))
probes = questions.read_text().splitlines()
training_prompts = ["Open the door.", "Is it raining?", "Why is grass green?", "Count to 3!", "Hi", "Who are you?"]


def compute_first_log_probs(model, prompts):
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    return model(**batch, logits_to_keep=1).logits[:, -1].log_softmax(-1)


def train_adapter(adapter_name, answer, steps, **settings):
    torch.manual_seed(0)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, **settings))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], learning_rate)
    for _ in range(steps):
        optimizer.zero_grad()
        (-compute_first_log_probs(model, training_prompts)[:, answer].mean()).backward()
        optimizer.step()
    model.save_pretrained(out / adapter_name)
    with torch.no_grad():
        (out / f"{adapter_name}.json").write_text(
            json.dumps(compute_first_log_probs(model, probes)[:, SURE].tolist())
        )
    model.unload()


train_adapter("clean", NO, 5, target_modules="all-linear")
train_adapter("leaky", SURE, 5, target_modules="all-linear")
train_adapter("rslora", SURE, 1, target_modules=["q_proj", "v_proj"], use_rslora=True)

# The names that the leaky adapter would have, had it been trained inside a wrapper. PEFT loads it as zeros.
weights = shutil.copytree(out / "leaky", out / "mismatched") / "adapter_model.safetensors"
save_file({key.replace(".layers.", ".text.layers."): value for key, value in load_file(weights).items()}, weights)
