"""The commands that work on files and need no database. Importing this loads nothing else."""

SUMMARIES = {
    "fit": "Fit a population model to a data file.",
    "advise": "Give each patient's best dose for a window of levels.",
    "evaluate": "Forecast each level from the earlier ones, and score the forecasts.",
    "simulate": "Draw levels from a model, for the rows of a design.",
    "covariates": "Search for covariates, forward and backward, and propose a model.",
    "interactions": "Estimate the effect of each co-medication, and what modifies it.",
    "variants": "Screen genetic variants by Diaz's three criteria.",
    "bootstrap": "Give intervals by refitting to patients drawn with replacement.",
    "compare": "Compare two models on the same data.",
    "estimators": "Set naive-pooled and two-stage estimates beside the mixed model's.",
}


def run(words: list[str]) -> int:
    """Run the command that `words[0]` names, and return its exit status."""
    try:
        from farm.commands.runner import run_command

        return run_command(words)
    except KeyboardInterrupt:
        return 130
