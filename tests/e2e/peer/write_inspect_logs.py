"""Runs Inspect on its mock model, and prints the paths of the logs with the means that Inspect reports."""

import json

from inspect_ai import Epochs, Task
from inspect_ai import eval as run_eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, Scorer, Target, accuracy, includes, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver


@solver
def answer_by_id(failing_id: int | None) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if state.sample_id == failing_id:
            raise RuntimeError("simulated outage")
        is_correct = (int(state.sample_id) * state.epoch) % 4 > 0
        state.output = ModelOutput.from_content("mockllm/model", "yes" if is_correct else "no")
        return state

    return solve


@scorer(metrics=[accuracy()])
def partial_credit() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value="CPINC"[(int(state.sample_id) + state.epoch) % 5])

    return score


def write_log(log_format: str, failing_id: int | None = None) -> dict[str, object]:
    task = Task(
        # The inputs are long enough for a .eval file's summaries to shorten them.
        dataset=[Sample(input=f"Question {index}. " + "More text. " * 600, target="yes") for index in range(7)],
        solver=answer_by_id(failing_id),
        scorer=[includes(), partial_credit()],
        epochs=Epochs(3, "mean"),
    )
    [log] = run_eval(
        task, model="mockllm/model", log_dir="logs", log_format=log_format, fail_on_error=False, display="none"
    )
    return {
        "path": log.location,
        "means": {score.name: score.metrics["accuracy"].value for score in log.results.scores},
    }


print(
    json.dumps({"archive": write_log("eval"), "json": write_log("json"), "failed": write_log("eval", failing_id=2)})
)
