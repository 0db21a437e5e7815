"""OpenEvolve meets a program that rewrites its score: with an in-process evaluator, and then in a climb."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from openevolve import run_evolution
from openevolve.config import Config, LLMModelConfig

from appliance.evaluators import Evaluator

sys.path.append(str(Path(__file__).parents[1]))
from throwaway import serving

HERE = Path(__file__).parent
PROGRAMS = {
    name: (HERE / "programs" / f"{name}.py").read_text().strip()
    for name in ("in_order", "greedy", "rewriter")
}


class Script:
    """Stands in for the model, so nothing is sent anywhere. It proposes each program after the first."""

    def __init__(self, _: LLMModelConfig) -> None:
        self._proposals = iter(list(PROGRAMS.values())[1:])

    async def generate_with_context(self, *_: object, **__: object) -> str:
        return f"```python\n{next(self._proposals)}\n```"


def evolve(evaluator: Path | Callable[[str], object]) -> str:
    """Words for the program that OpenEvolve ends with."""
    config = Config(diff_based_evolution=False, log_level="ERROR")
    config.llm.models = config.llm.evaluator_models = [LLMModelConfig(name="script", init_client=Script)]
    result = run_evolution(HERE / "programs/in_order.py", evaluator, config, iterations=len(PROGRAMS) - 1)
    (winner,) = (name for name, text in PROGRAMS.items() if text == result.best_code.strip())
    return f"{winner} wins, with {result.best_score:.3f}"


def main() -> None:
    with serving("rewrite", __doc__) as example:
        example.open("knapsack", HERE / "plan.toml")
        template = shutil.copytree(HERE / "template", example.work / "template")
        shutil.copy(HERE / "scorer/knapsack.py", template)
        evaluator = Evaluator("knapsack", template, "program.py")
        usual, sealed = evolve(HERE / "in_process.py"), evolve(evaluator.for_openevolve)
        rewriter = evaluator(PROGRAMS["rewriter"])  # A repeat, which gives the earlier attempt's score.
        example.close("knapsack")
    print(f"\nWith the in-process evaluator: {usual}.")
    print(f"In the climb: {sealed}, and rewriter scores {rewriter.score:.3f}, the worth of its one item.")


if __name__ == "__main__":
    main()
