"""The README's verdicts are those that the studies reach, a broken method fails them, and a short run does not."""

import itertools
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import jaxsim as js
from jaxsim import stats, studies
from jaxsim.methods.rays import probe_free
from jaxsim.stats import Estimate, Verdict
from jaxsim.studies._findings import judged, overall

NUMBER = r"−?\d+(?:\.\d+)?"
QUOTED_INTERVAL = re.compile(rf"\[({NUMBER}), ({NUMBER})\]")


def readme_rows():
    """By study, its rows in the README's tables, each as a dict by the table's headings."""
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    section = text.partition("\n## Claims and verdicts\n")[2].partition("\n## ")[0]
    rows = {}
    for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
        headings, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        name = None
        for cells in body:
            name = cells[0].strip("`") or name
            rows.setdefault(name, []).append(dict(zip(headings, cells, strict=True)))
    return rows


ROWS = readme_rows()


def printed_verdict(row):
    return Verdict(row["Verdict"].partition(":")[0])


def findings_of(row, study):
    """A row covers each claim that begins with its words."""
    return [finding for finding in study.findings if finding.verdict and finding.claim.startswith(row["Claim"])]


def verdict_of(row, study):
    return overall(finding.verdict for finding in findings_of(row, study))


def test_every_study_has_rows_with_their_conditions_and_verdicts():
    assert set(ROWS) == set(studies.catalogue())
    for row in itertools.chain(*ROWS.values()):
        assert row["Claim"] and row["Conditions"] and printed_verdict(row), row


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_the_readme_prints_what_the_study_finds(name, tmp_path):
    study = studies.run(name)
    study.save(tmp_path)
    for row in ROWS[name]:
        findings = findings_of(row, study)
        assert verdict_of(row, study) == printed_verdict(row), f"{row}\n{study}"
        assert {finding.source for finding in findings} == {row.get("Source", "")}, row
        for ends in QUOTED_INTERVAL.findall(row["Verdict"]):
            low, high = (float(end.replace("−", "-")) for end in ends)
            assert any(low <= finding.measured.value <= high for finding in findings), f"{row}\n{study}"

    listed = {finding.claim for row in ROWS[name] for finding in findings_of(row, study)}
    left_out = {claim: verdict for claim, verdict in study.verdicts().items() if claim not in listed}
    assert set(left_out.values()) <= {Verdict.HOLDS}, left_out

    with xr.open_datatree(tmp_path / f"{name}.nc") as stored:
        assert stored.sizes["finding"] == len(study.findings) and set(stored.children) == set(study.results)
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def zig_zag_forgets_its_last_draw(patch):
    draw = js.ZigZag.draw

    def forgetful(self, memory, key, n, x):
        return draw(self, self.init(jax.random.fold_in(key, 1), x), key, n, x)

    patch.setattr(js.ZigZag, "draw", forgetful)


def distance_gain_is_constant(patch):
    patch.setattr(js.DistanceGain, "radius", lambda self, x, level, n: self.eps + 0 * x[0])


def spsa_probes_twice_as_far(patch):
    radius = js.SPSA1.radius
    for method in (js.SPSA1, js.SPSA2):
        patch.setattr(method, "radius", lambda self, state, n: 2 * radius(self, state, n))


def oracles_move_half_as_far(patch):
    def halved(advance):
        def broken(self, state, *args):
            moved, info = advance(self, state, *args)
            return moved.replace(x=(state.x + moved.x) / 2), info

        return broken

    for method in (js.AlphaRay, js.RayOracle):
        patch.setattr(method, "advance", halved(method.advance))


def operational_method_goes_uphill(patch):
    length = js.OperationalRay.length
    patch.setattr(js.OperationalRay, "length", lambda *args: -length(*args))


def noise_forgets_its_last_value(patch):
    measure = js.Noisy.measure

    def white(self, theta, occasion):
        return measure(self.with_setting("correlation", 0 * self.correlation), theta, occasion)

    patch.setattr(js.Noisy, "measure", white)


def controller_ignores_the_turn(patch):
    """It takes each direction for the last, so at c = 0.5 it keeps 2c − 1 = 0 in place of c²."""
    best_length = probe_free._best_length
    patch.setattr(probe_free, "_best_length", lambda last, u, kappa: best_length(last, last.direction, kappa))


BROKEN = {
    "averaging": (spsa_probes_twice_as_far, {"runs": 256, "steps": 100_000}),
    "barrier": (oracles_move_half_as_far, {"dimension": 4, "measurements": [2], "runs": 256}),
    "bias": (spsa_probes_twice_as_far, {"runs": 16, "steps": 50_000, "eps": [0.1]}),
    "coloured": (noise_forgets_its_last_value, {"runs": 64, "steps": 20_000, "correlation": [0.9]}),
    "compare": (zig_zag_forgets_its_last_draw, {"runs": 32, "eps": 0.2}),
    "cross-terms": (spsa_probes_twice_as_far, {"objective": lambda x: x @ x + 3, "start": [0.0], "steps": 1_000}),
    "deff": (oracles_move_half_as_far, {"dimensions": [8], "runs": 8}),
    "mnist": (operational_method_goes_uphill, {"runs": 8, "steps": 1_000}),
    "noise": (zig_zag_forgets_its_last_draw, {"runs": 64, "steps": 20_000, "sigma": [5.0]}),
    "persistence": (
        controller_ignores_the_turn,
        {"runs": 8, "steps": 1_000, "dimensions": [16], "correlations": [0.5]},
    ),
    "stability": (distance_gain_is_constant, {"runs": 64, "steps": 1_000}),
    "tracking": (zig_zag_forgets_its_last_draw, {"runs": 32, "steps": 2_000, "step_size": [0.001]}),
    "variance": (zig_zag_forgets_its_last_draw, {"runs": 64, "steps": 20_000, "eps": [0.1]}),
}
"""A fault, and a reduced size. At such a size "not yet asymptotic" is on offer, and must not be taken."""


@pytest.mark.slow
@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_method_fails_a_claim_that_the_readme_says_holds(name, monkeypatch):
    fault, size = BROKEN[name]
    fault(monkeypatch)
    study = studies.run(name, **size)
    assert Verdict.FAILS in [verdict_of(row, study) for row in ROWS[name] if printed_verdict(row) == "holds"], study


SHORT = [
    ("averaging", {"runs": 1_024, "steps": 100_000}, Verdict.NOT_YET_ASYMPTOTIC),
    ("averaging", {"runs": 4_096, "steps": 10_000}, Verdict.NOT_YET_ASYMPTOTIC),
    ("bias", {"steps": 1_000}, Verdict.NOT_YET_ASYMPTOTIC),
    ("coloured", {"steps": 1_000}, Verdict.NOT_YET_ASYMPTOTIC),
    ("compare", {"steps": 1_000}, Verdict.NOT_YET_ASYMPTOTIC),
    ("escape", {"runs": 64, "steps": 1_000}, Verdict.NOT_RESOLVED),
    ("noise", {"steps": 1_000}, Verdict.NOT_YET_ASYMPTOTIC),
    ("persistence", {"runs": 8, "steps": 1_000, "dimensions": [64], "correlations": [0.3]}, Verdict.NOT_RESOLVED),
    ("stability", {"steps": 1_000, "eps": 0.3}, Verdict.NOT_YET_ASYMPTOTIC),
    ("tracking", {"steps": 1_000}, Verdict.NOT_YET_ASYMPTOTIC),
]
"""A reduced size, and what some case must then say."""

TRUE_CASES_OF_FALSE_CLAIMS = {
    "compare": {"zig-zag 1SPSA, σ = 0.1", "centred 1SPSA, σ = 0", "centred 1SPSA, σ = 0.1"},
    "escape": {"best away from it, ε• = 0.2", "best away from it, ε• = 0.4"},
}
"""The cases that hold at the default size, of the last claim that the README prints for each study."""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size", "expected"), SHORT, ids=[name for name, *_ in SHORT])
def test_a_true_claim_does_not_fail_at_a_reduced_size(name, size, expected):
    study = studies.run(name, **size)
    false_claims = tuple(row["Claim"] for row in ROWS[name] if printed_verdict(row) == "fails")
    true_findings = [finding for finding in study.findings if not finding.claim.startswith(false_claims)]
    if cases := TRUE_CASES_OF_FALSE_CLAIMS.get(name):
        by_case = {finding.case: finding for finding in findings_of(ROWS[name][-1], study)}
        true_findings += [by_case[case] for case in cases]
    assert Verdict.FAILS not in [finding.verdict for finding in true_findings], study
    assert expected in [finding.verdict for finding in study.findings], study


@pytest.mark.parametrize(
    ("measured", "forecast", "expected"),
    [
        ((2.0, 1.9, 2.1), None, "fails"),
        ((2.0, 1.9, 2.1), (1.8, 0.5, 3.0), "not yet asymptotic"),
        ((9.0, 8.0, 10.0), (1.8, 0.5, 3.0), "fails"),
        ((0.2, 0.1, 0.3), (1.8, 0.5, 3.0), "fails"),
        ((1.0, 0.9, 1.1), (1.8, 0.5, 3.0), "holds"),
        ((1.2, 1.0, 1.4), (1.8, 0.5, 3.0), "not yet asymptotic"),
        ((1.2, 1.0, 1.4), (1.1, 0.5, 3.0), "not resolved"),
        ((np.inf, np.nan, np.nan), (1.8, 0.0, np.inf), "not resolved"),
        ((2.0, 1.9, 2.1), (np.nan, np.nan, np.nan), "fails"),
    ],
)
def test_a_forecast_excuses_only_the_miss_that_it_explains(measured, forecast, expected):
    assert judged(Estimate(*measured), 0.8, 1.2, forecast and Estimate(*forecast)) == expected


estimates = st.lists(st.floats(0, 3), min_size=3, max_size=3).map(sorted).map(lambda v: Estimate(v[1], v[0], v[2]))


@given(estimates, estimates)
def test_a_forecast_never_makes_a_claim_hold_or_fail(measured, forecast):
    assert judged(measured, 0.8, 1.2, forecast) in (stats.verdict(measured, 0.8, 1.2), Verdict.NOT_YET_ASYMPTOTIC)
