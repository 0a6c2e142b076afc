"""Whether a model transfers and its training was worth it: its error beside the baselines', in numbers and in words."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypedDict

from torch import Tensor

from lightning_gtl.certificate.scores import Scores
from lightning_gtl.nn.domain import Domain

UNTRAINED = "the model before training"
# A gain is clear if it is this share of the other method's error, and this many standard errors over the graphs.
_LEAST_GAIN, _STANDARD_ERRORS = 0.05, 2
_ROUNDING = 1e-4
Code = Literal["worth_it", "baseline_wins", "no_clear_gain", "no_baseline"]


class Answer(TypedDict):
    code: Code
    headline: str
    detail: str
    measure: str  # what the errors are
    units: str
    graphs: int
    error: float
    training_error: float | None
    untrained_error: float | None
    baselines: dict[str, float]  # the best first


class _Comparison(NamedTuple):
    name: str
    error: float
    gain: float
    beaten: bool

    def __str__(self) -> str:
        return f"{self.error:.3g} for {self.name}"


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def in_units(errors: Tensor, domain: Domain | None) -> Tensor:
    """A score as it is shown: an RMSE, or a share of wrong classes."""
    return errors if domain and domain.channels.labelled else errors.sqrt()


def compare(
    unseen: Scores,
    training: Scores | None,
    untrained: Tensor | None,
    baselines: Mapping[str, Tensor],
    domain: Domain | None,
) -> Answer:
    """``untrained`` and ``baselines`` are scores [G] on the ``unseen`` graphs."""
    own, words = unseen.errors[unseen.counted], domain or Domain
    error = float(in_units(own.mean(), domain))

    def against(name: str, errors: Tensor) -> _Comparison:
        errors = errors[unseen.counted]
        total, gains = float(in_units(errors.mean(), domain)), in_units(errors, domain) - in_units(own, domain)
        gain = 1 - error / total if total else 0.0
        steady = len(own) > 1 and bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(own) ** 0.5)
        return _Comparison(name, total, gain, gain >= _LEAST_GAIN and steady)

    ranked = sorted((against(*each) for each in baselines.items()), key=lambda each: each.error)
    best, start = next(iter(ranked), None), None if untrained is None else against(UNTRAINED, untrained)
    known = len(domain.channels.known) if domain else 0
    # On known graphs the model is fitted to the snapshots before its network's first step.
    code, headline = _verdict(error, best, None if known else start)
    labelled = bool(domain and domain.channels.labelled)
    measure = "share of wrong classes" if labelled else "RMSE"
    measure += f" at unread {plural(words.node_noun)}" if unseen.at_unread.any() else ""
    trained = None if training is None else float(in_units(training.errors[training.counted].mean(), domain))
    others = " and ".join(str(each) for each in (best, start) if each)
    detail = (
        f"On {len(own)} unseen {plural(words.noun) if len(own) > 1 else words.noun} the {measure} is {error:.3g}"
        f"{others and f', against {others}'}."
    )
    if trained is not None:
        detail += f" On {plural(words.noun)} that were trained on it is {trained:.3g}."
    if domain and not (domain.channels.pooled or unseen.at_unread.any()):
        detail += f" Every {words.node_noun} was read, so the errors are over all of them."
    if known:
        graphs = "the graph that was" if known == 1 else f"the {known} graphs that were"
        detail += f" This tests new states of {graphs} trained on, not new graphs."
        headline = headline.replace("It transfers,", "It generalises to new states,")
    if len(ranked) == 1:
        detail += " There is no other baseline for this task."
    return Answer(
        code=code,
        headline=headline,
        detail=detail,
        measure=measure,
        units="" if labelled else words.units,
        graphs=len(own),
        error=error,
        training_error=trained,
        untrained_error=start.error if start else None,
        baselines={each.name: each.error for each in ranked},
    )


def _verdict(error: float, best: _Comparison | None, start: _Comparison | None) -> tuple[Code, str]:
    if best and best.error < (1 - _ROUNDING) * error:
        return "baseline_wins", f"A baseline wins: {best.name} is more accurate than this model."
    for each in (best, start):
        if each and not each.beaten:
            how = "worse than" if each.error < (1 - _ROUNDING) * error else "not clearly better than"
            return "no_clear_gain", f"Training has not paid off: this model is {how} {each.name}."
    if best:
        gains = " and ".join(f"{each.gain:.0%} less error than {each.name}" for each in (best, start) if each)
        return "worth_it", f"It transfers, and training paid off: it has {gains}."
    lowered = f"Training lowered the error by {start.gain:.0%}, but there" if start else "There"
    return "no_baseline", f"{lowered} is no baseline to judge this model by."


def in_words(answer: Answer) -> str:
    return f"{answer['headline']} {answer['detail']}"


def answer_metrics(answer: Answer) -> dict[str, float]:
    baseline = next(iter(answer["baselines"].values()), None)
    found = {
        "answer/unread_error": answer["error"],
        "answer/baseline_error": baseline,
        "answer/untrained_error": answer["untrained_error"],
        "answer/training_error": answer["training_error"],
        "answer/gain": 1 - answer["error"] / baseline if baseline else None,
    }
    return {name: value for name, value in found.items() if value is not None}
