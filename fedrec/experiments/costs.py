"""What training and reporting cost, as tables of means over seeds. Headings come first."""

import numpy as np

from fedrec.experiments.summary import Row
from fedrec.federation.levels import level_of
from fedrec.recipes import Recipe


def round_costs(rows: list[Row], training_readers: int | None) -> list[list[str]]:
    """Tabulate the cost of a round for each row that trained, with its readers if known."""
    counted = ["Rounds", "Lost", *(["Readers"] if training_readers else [])]
    table = [["Recipe", "Training", *counted, "Down, MB", "Up, MB", "CPU, s", "Wall, s"]]
    for row in rows:
        if not (runs := [run for run in row.runs.values() if run.rounds_done]):
            continue
        ends = [run.checkpoints[-1] for run in runs]
        counts: list[list[float]] = [[end.round for end in ends], [end.lost for end in ends]]
        if training_readers:
            places = (run.rounds_done * _group(run.recipe, training_readers) for run in runs)
            counts.append([min(each, training_readers) for each in places])
        costs = (end.cost for end in ends)
        totals = [(c.download / 1e6, c.upload / 1e6, c.cpu_seconds, c.seconds) for c in costs]
        a_round = np.sum(totals, axis=0) / sum(counts[0])
        figures = [*(f"{x:,.0f}" for x in np.mean(counts, 1)), *(f"{x:.2f}" for x in a_round)]
        table.append([row.label, row.mode, *figures])
    return table


def _group(recipe: Recipe, readers: int) -> float:
    """The mean size of a round's group. Fixed cohorts share out all the readers."""
    if not (level := level_of(recipe)).noised:
        return recipe.training.group_size
    return readers / max(1, readers // level.cohort_size(readers))


def trend_costs(rows: list[Row]) -> list[list[str]]:
    table = [["Recipe", "Training", "Sums", "Periods", "Groups", "Lost sums", "Bytes a report"]]
    for row in rows:
        sources = (run.trends for run in row.runs.values())
        if reports := [source.reports for source in sources if source and source.reports]:
            means = np.mean([(r.periods, r.groups, r.lost, r.upload) for r in reports], axis=0)
            sums = "drawn" if any(each.drawn for each in reports) else "from devices"
            table.append([row.label, row.mode, sums, *(f"{mean:,.0f}" for mean in means)])
    return table
