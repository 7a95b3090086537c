"""A study in plain numbers, for `summary.json`, the terminal and the page."""

import warnings
from typing import Any

import numpy as np

from bosquet.memory.study import TITLES, Study


def _replays(study: Study) -> dict[str, dict[str, Any]]:
    """Each rule's time in C, and how often C decides otherwise than Python."""
    unknown: dict[str, Any] = {"microseconds_per_step": None, "c_mismatches": None}
    found = dict.fromkeys(study.outcomes, unknown)
    try:
        for name, outcome in study.outcomes.items():
            cold, seconds = study.replay(name)
            n_unlike = int(np.count_nonzero(cold != outcome.choices))
            found[name] = {"microseconds_per_step": seconds * 1e6, "c_mismatches": n_unlike}
            if n_unlike:
                warnings.warn(
                    f"For {TITLES[name]}, C and Python differ on {n_unlike:,} decisions.",
                    stacklevel=3,
                )
    except OSError as error:
        warnings.warn(f"The C was neither checked nor timed. {error}", stacklevel=3)
    return found


def summarise(study: Study) -> dict[str, Any]:
    """Everything that `summary.json` holds. With a C compiler, it checks and times each rule."""
    trace, replays = study.trace, _replays(study)
    rules = {
        name: {
            "description": outcome.rule.description,
            "guard": outcome.rule.guard and outcome.rule.guard.description,
            "n_bytes": outcome.rule.n_bytes,
            "validation_cost": outcome.validation_cost,
            "test_cost": outcome.cost.value,
            "test_cost_interval": list(outcome.cost[1:]),
            "compressed": outcome.compressed.value,
            "compressed_interval": list(outcome.compressed[1:]),
            "versus": {other: each._asdict() for other, each in outcome.versus.items()},
            **replays[name],
        }
        for name, outcome in study.outcomes.items()
    }
    cells = None if trace.addresses is None else [[*map(hex, c)] for c in trace.addresses.tolist()]
    return {
        "trace": trace.name,
        "verdict": study.verdict,
        "winner": study.winner,
        "model_wins": study.winner == "model",
        "n_bytes": rules["model"]["n_bytes"],
        "test_cost": {name: rule["test_cost"] for name, rule in rules.items()},
        "rules": rules,
        "n_steps": trace.n_steps,
        "n_regions": trace.n_regions,
        "step_seconds": trace.step_seconds,
        "horizon": int(study.horizon),
        "miss_cost": study.costs.miss,
        "waste_cost": study.costs.waste,
        "features": study.feature_set,
        "periods": {name: [at.start, at.stop] for name, at in study.periods._asdict().items()},
        "test_hot_share": float(np.average(study.test.hot, weights=study.test.weights)),
        "resampled": study.resampled,
        "cells": cells,
    }


def comparison_table(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows of text."""

    def spread(form: str, value: float, low: float, high: float) -> str:
        return f"{value:{form}} [{low:{form}}, {high:{form}}]"

    rows = [
        [
            name,
            spread(".3f", rule["test_cost"], *rule["test_cost_interval"]),
            spread(".0%", rule["compressed"], *rule["compressed_interval"]),
            f"{rule['n_bytes']:,}",
            "" if (time := rule["microseconds_per_step"]) is None else f"{time:,.1f}",
        ]
        for name, rule in summary["rules"].items()
    ]
    return ["Rule", "Test cost", "Compressed", "Bytes", "µs a step"], rows


def difference_table(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    form = "{value:+.3f} [{low:+.3f}, {high:+.3f}]"
    rows = [
        [name, *(form.format(**d) * (other != name) for other, d in rule["versus"].items())]
        for name, rule in summary["rules"].items()
        if name != "never"
    ]
    return ["Test cost of", "minus never", "minus idle"], rows
