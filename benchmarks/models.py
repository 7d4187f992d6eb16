"""Simulation models in a box: queues, games, stocks, counts, and noise with spikes or heavy tails."""

import functools

import numpy as np
import scipy.interpolate
import scipy.stats
from suite import Problem, ramp, rotation

CUSTOMERS, PERIODS, SHOTS = 100, 50, 100


def model(family, x0, low, high, measure, gap, *, budget=None, is_held_out=False, **more):
    x0 = np.array(x0, float)
    budget = budget or max(1_000, 200 * x0.size)
    return Problem("models", family, is_held_out, x0, budget, measure, gap, (low, high), (high - low) / 4, **more)


def _time_in_system(xp, rate, rng, shape):
    """The mean over the first customers of an M/M/1 queue with unit arrival rate, by Lindley's recursion."""
    service = rng.exponential(size=(*shape, CUSTOMERS)) / rate[..., None]
    walk = xp.cumsum(service - rng.exponential(size=service.shape), -1)
    wait = walk - xp.minimum(xp.minimum.accumulate(walk, axis=-1), 0)
    return wait.mean(-1) + service.mean(-1)


@functools.cache
def _expected_time():
    rates = np.geomspace(0.5, 10, 25)
    means = [_time_in_system(np, np.array(r), np.random.default_rng(0), (20_000,)).mean() for r in rates]
    return scipy.interpolate.CubicSpline(rates, means)


def queues(d):
    """Service rates, which cost money and save waiting."""
    price, grid = np.linspace(0.5, 2, d), np.linspace(0.5, 10, 20_000)
    lowest = (_expected_time()(grid)[:, None] + price * grid[:, None]).min(0).sum()

    def measure(xp, x, rng):
        return (_time_in_system(xp, x, rng, x.shape) + price * x).sum(-1)

    return model("queues", [6] * d, 0.5, 10, measure, lambda x: (_expected_time()(x) + price * x).sum() - lowest)


def wins(d, budget=None):
    """One game a call, won or lost. The gap is in Elo points, and is 50 at the start."""
    best = 0.5 + np.random.default_rng(d).uniform(0.1, 0.3, d) * (-1) ** np.arange(d)
    weight = np.geomspace(1, 4, d)

    def elo(x):
        return 50 * (weight * (x - best) ** 2).sum(-1) / (weight * (0.5 - best) ** 2).sum()

    def measure(xp, x, rng):
        return 1.0 * (rng.uniform(size=x.shape[:-1]) > 1 / (1 + 10 ** (elo(x) / 400)))

    return model("wins", [0.5] * d, 0, 1, measure, elo, budget=budget or 500 * d)


def shots(d):
    """The share of 100 shots that miss, which rises with the error in each angle."""
    best = np.random.default_rng(d).uniform(-1.2, 1.2, d)

    def miss(xp, x):
        return (xp.sin((x - best) / 2) ** 2).mean(-1)

    def measure(xp, x, rng):
        return (rng.uniform(size=(*x.shape[:-1], SHOTS)) < 0.02 + 0.96 * miss(xp, x)[..., None]).mean(-1)

    return model("shots", [0] * d, -np.pi, np.pi, measure, lambda x: miss(np, x))


def _bowl(d):
    rng = np.random.default_rng(d)
    best, turn = rng.uniform(-1, 1, d), rotation(rng, d)
    return best, lambda x: (ramp(x, 10) * ((x - best) @ turn.T) ** 2).mean(-1)


def heavy_tails(d):
    bowl = _bowl(d)[1]

    def measure(xp, x, rng):
        return bowl(x) + xp.tan(np.pi * (rng.uniform(size=x.shape[:-1]) - 0.5))

    return model("heavy tails", [3] * d, -5, 5, measure, bowl)


def spikes(d):
    bowl = _bowl(d)[1]

    def measure(xp, x, rng):
        return bowl(x) + 0.1 * rng.normal(size=x.shape[:-1]) + 1_000 * (rng.uniform(size=x.shape[:-1]) < 0.05)

    return model("spikes", [3] * d, -5, 5, measure, bowl)


def cliff(d):
    """A crash, and a huge cost, close beside the optimum."""
    best, bowl = _bowl(d)

    def cost(xp, x):
        return xp.where((x < best - 0.4).any(-1), 1e6, bowl(x))

    def measure(xp, x, rng):
        return cost(xp, x) + 0.05 * rng.normal(size=x.shape[:-1])

    return model("cliff", [3] * d, -5, 5, measure, lambda x: cost(np, x))


def corner(d, noise):
    """Half of the coordinates end on a bound, and the others near one."""
    turn, best = rotation(np.random.default_rng(d), d), np.where(np.arange(d) % 2, 0.1, 0)

    def cost(x):
        return (ramp(x, 10) * ((x - best) @ turn.T) ** 2).mean(-1) + x[..., ::2].mean(-1)

    def measure(xp, x, rng):
        return cost(x) + noise * rng.normal(size=x.shape[:-1])

    return model("corner", [0.5] * d, 0, 1, measure, cost, variant=str(noise), is_exact=not noise)


def deadlines(d):
    """Each job is given some slack. Slack costs time, and a job that overruns it costs eight times as much."""
    usual = np.linspace(3, 9, d)

    def expected(x):
        return (x + 8 * usual * np.exp(-x / usual)).sum()

    def measure(xp, x, rng):
        overrun = xp.maximum(usual * rng.exponential(size=(20, *x.shape)) - x, 0).mean(0)
        return (x + 8 * overrun).sum(-1)

    return model("deadlines", [60] * d, 0, 100, measure, lambda x: expected(x) - expected(usual * np.log(8)))


def inventory():
    """Order up to s + q whenever the stock is below s. Both are rounded, and the demand is Poisson."""
    mean_demand, order_cost, backlog_cost = 10, 64, 9
    levels = np.arange(-60, 202)

    def holding(stock):
        return np.maximum(stock, 0) + backlog_cost * np.maximum(-stock, 0)

    def run(x, rng):
        low, top = round(x[0]), round(x[0]) + round(x[1])
        stock, orders, ends = top, 0, []
        for demand in rng.poisson(mean_demand, PERIODS).tolist():
            orders += stock < low
            stock = (top if stock < low else stock) - demand
            ends.append(stock)
        return (order_cost * orders + holding(np.array(ends)).sum()) / PERIODS

    moves = scipy.stats.poisson.pmf(levels[:, None] - levels, mean_demand)

    @functools.cache
    def expected(low, top):
        chance, total = 1.0 * (levels == top), 0
        for _ in range(PERIODS):
            ordering = chance[levels < low].sum()
            chance = (chance * (levels >= low) + ordering * (levels == top)) @ moves
            total += order_cost * ordering + chance @ holding(levels)
        return total / PERIODS

    def gap(x):
        lowest = min(expected(low, top) for low in range(4, 11) for top in range(34, 48))
        return expected(round(x[0]), round(x[0]) + round(x[1])) - lowest

    def measure(xp, x, rng):
        return np.apply_along_axis(run, -1, x, rng)[()]

    return model("inventory", [80, 80], 0, 100, measure, gap, is_held_out=True, floor=1e-2)


def newsvendor(d):
    """Stocks of d goods, each against five days of exponential demand."""
    demand, price = np.linspace(10, 30, d), np.linspace(5, 2, d)

    def expected(x):
        return (x - price * demand * (1 - np.exp(-x / demand))).sum()

    def measure(xp, x, rng):
        sold = np.minimum(x, demand * rng.exponential(size=(5, *x.shape))).mean(0)
        return (x - price * sold).sum(-1)

    lowest = expected(demand * np.log(price))
    return model("newsvendor", [80] * d, 0, 100, measure, lambda x: expected(x) - lowest, is_held_out=True)


def photons(d):
    """Aligning a beam by a Poisson count, which is nearly flat far from the peak."""
    bowl = _bowl(d)[1]

    def rate(x):
        return 2 + 50 * np.exp(-bowl(x) / 2)

    def measure(xp, x, rng):
        return -1.0 * rng.poisson(rate(x))

    return model("photons", [0.5] * d, -3, 3, measure, lambda x: 52 - rate(x), is_held_out=True)


def run_times(d):
    """A program's run time, with log-normal scatter. It fails, as NaN, one time in twenty."""
    best = np.geomspace(2, 30, d)

    def time(x):
        return (x / best + best / x).mean(-1) - 1

    def measure(xp, x, rng):
        fails = rng.uniform(size=x.shape[:-1]) < 0.05
        return np.where(fails, np.nan, time(x) * rng.lognormal(0, 0.2, x.shape[:-1]))[()]

    return model("run times", [25] * d, 0.5, 50, measure, lambda x: time(x) - 1, is_held_out=True)


def model_problems(dimensions=(2, 5, 10, 20)):
    sized = [queues, wins, shots, heavy_tails, spikes, cliff, deadlines, newsvendor, photons, run_times]
    sized += [functools.partial(corner, noise=noise) for noise in (0.0, 0.03)]
    return [make(d) for make in sized for d in dimensions] + [inventory()]
