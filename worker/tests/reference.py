"""The reference implementation: unmodified transformers and PEFT, one row at a time, in float32 by default.

Requests have the shapes in backend.ts.
"""

import random
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file

Json = dict[str, Any]


def load_model(request: Json) -> Any:
    name, revision = request["model"]["name"], request["model"]["revision"]
    dtype = getattr(torch, request.get("precision", "float32"))
    config = transformers.AutoConfig.from_pretrained(name, revision=revision)
    model = getattr(transformers, request["model"].get("className") or config.architectures[0]).from_pretrained(
        name, revision=revision, dtype=dtype, attn_implementation="eager", use_kernels=False
    )
    adapter = request.get("adapter")
    return PeftModel.from_pretrained(model, adapter["directory"]).eval() if adapter else model


@torch.no_grad()
def score_items(request: Json, model: Any = None) -> list[list[Json]]:
    model = load_model(request) if model is None else model
    scores = []
    for item in request["items"]:
        logits = model(torch.tensor([item["context"] + item["target"]])).logits[0, len(item["context"]) - 1 : -1]
        scores.append(
            [
                {
                    "logProb": row[token].item(),
                    "endOfTurnLogProb": row[request["endOfTurn"]].item(),
                    "top": [{"token": top, "logProb": row[top].item()} for top in row.topk(5).indices.tolist()],
                }
                for row, token in zip(
                    (logits.float() / request["temperature"]).log_softmax(-1), item["target"], strict=True
                )
            ]
        )
    return scores


def generate_greedily(request: Json) -> list[Json]:
    model = load_model(request)
    completions = []
    for prompt in request["prompts"]:
        tokens = torch.tensor([prompt["tokens"]])
        new_tokens = model.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            do_sample=False,
            repetition_penalty=float(prompt.get("repetitionPenalty", 1)),
            max_new_tokens=prompt["maxTokens"],
            min_new_tokens=prompt["minTokens"],
            eos_token_id=request["stop"] or None,
        )[0, tokens.shape[1] :].tolist()
        stopped = new_tokens[-1] in request["stop"]
        completions.append({"tokens": new_tokens[:-1] if stopped else new_tokens, "capped": not stopped})
    return completions


def get_sampling_distributions(request: Json) -> list[list[float]]:
    """Returns, for each prompt, the probabilities from which `generate` samples the first token."""
    model = load_model(request)
    distributions = []
    for prompt in request["prompts"]:
        output = model.generate(
            torch.tensor([prompt["tokens"]]),
            do_sample=True,
            max_new_tokens=1,
            temperature=float(prompt["temperature"]),
            top_k=prompt.get("topK", 0),
            top_p=prompt.get("topP", 1.0),
            repetition_penalty=float(prompt.get("repetitionPenalty", 1)),
            output_scores=True,
            return_dict_in_generate=True,
        )
        distributions.append(output.scores[0][0].softmax(-1).tolist())
    return distributions


@torch.no_grad()
def measure_quantile_errors(request: Json, completions: list[Json]) -> list[float]:
    """Returns, for each sampled token, how far its quantile lies outside that token's interval of the CDF.

    The quantile of a prompt's n-th token is 1 minus the n-th number of `random.Random(seed)`.
    """
    model, errors = load_model(request), []
    for prompt, completion in zip(request["prompts"], completions, strict=True):
        generator, prompt_length = random.Random(prompt["seed"]), len(prompt["tokens"])
        processors = transformers.LogitsProcessorList(
            [
                transformers.RepetitionPenaltyLogitsProcessor(float(prompt.get("repetitionPenalty", 1))),
                transformers.MinNewTokensLengthLogitsProcessor(prompt_length, prompt["minTokens"], request["stop"]),
                transformers.TemperatureLogitsWarper(float(prompt["temperature"])),
                transformers.TopKLogitsWarper(prompt.get("topK", model.config.vocab_size)),
                transformers.TopPLogitsWarper(prompt.get("topP", 1.0)),
            ]
        )
        # With a single stop token, a completion that is not capped is known to have ended with it.
        (stop_token,) = request["stop"]
        tokens = torch.tensor([prompt["tokens"] + completion["tokens"] + [stop_token] * (not completion["capped"])])
        logits = model(tokens[:, :-1]).logits
        for position in range(prompt_length, tokens.shape[1]):
            probabilities = processors(tokens[:, :position], logits[:, position - 1])[0].double().softmax(-1)
            token, quantile = tokens[0, position], 1 - generator.random()
            lower, upper = probabilities[:token].sum().item(), probabilities[: token + 1].sum().item()
            errors.append(max(0, lower - quantile, quantile - upper))
    return errors


def create_lora_and_optimizer(model: Any, request: Json) -> tuple[Any, torch.optim.AdamW]:
    lora, adam = request["lora"], request["adamW"]
    torch.manual_seed(request["seed"])
    config = LoraConfig(
        r=lora["rank"], lora_alpha=lora["alpha"], use_rslora=lora["rsLora"], target_modules=lora["modules"]
    )
    model = get_peft_model(model, config)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return model, torch.optim.AdamW(
        weights, betas=tuple(adam["betas"]), eps=adam["epsilon"], weight_decay=adam["weightDecay"], fused=True
    )


def train_adapter(request: Json, directory: str) -> list[float]:
    model, optimizer = create_lora_and_optimizer(load_model(request), request)
    model.eval()
    losses = []
    for step in request["steps"]:
        rows = [request["rows"][index] for index in step["rows"]]
        token_count = sum(len(row["lossAt"]) for row in rows)
        losses.append(0.0)
        for row in rows:
            tokens, positions = torch.tensor(row["tokens"]), torch.tensor(row["lossAt"])
            logits = model(tokens[None]).logits[0, positions - 1].float()
            loss = torch.nn.functional.cross_entropy(logits, tokens[positions], reduction="sum") / token_count
            loss.backward()
            losses[-1] += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), request["adamW"]["maxGradNorm"])
        optimizer.param_groups[0]["lr"] = step["learningRate"]
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(directory, save_embedding_layers=False)
    return losses


def write_random_adapter(model: Json, options: Json, directory: str) -> None:
    torch.manual_seed(1)
    peft_model = get_peft_model(load_model({"model": model}), LoraConfig(**options))
    for weight in peft_model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    peft_model.save_pretrained(directory)


def compute_adapter_distance(actual_directory: str, expected_directory: str) -> float:
    """Returns ‖actual - expected‖ / ‖expected‖ for the A matrices or the B matrices, whichever is larger."""
    actual, expected = (
        load_file(f"{directory}/adapter_model.safetensors") for directory in (actual_directory, expected_directory)
    )
    assert actual.keys() == expected.keys()

    def compute_relative_error(kind: str) -> float:
        x, y = (
            torch.cat([weights[name].flatten() for name in sorted(weights) if kind in name])
            for weights in (actual, expected)
        )
        return ((x - y).norm() / y.norm()).item()

    return max(compute_relative_error("lora_A"), compute_relative_error("lora_B"))
