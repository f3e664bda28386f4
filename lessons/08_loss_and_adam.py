# %% [markdown]
# # 8. The loss, and Adam
#
# **You will learn** how one number says how wrong the model is, and what its gradient is. That is the last
# gradient of the course. Then you will turn gradients into better weights, with Adam and a warm-up.
#
# **In the paper:** sections 3.1, 5.3 and 5.4, and equation (3). **You need:** lessons 03 to 07.

# %%
import numpy as np
from kit import Backward, Grads, agree, heading, new_figure, save, show

from autograd import Array, gradcheck, op
from minitransformer import Adam, Config, Muon, Transformer, ops
from minitransformer.data.symbols import END, START
from minitransformer.model import Pass
from minitransformer.training import learning_rate
from minitransformer.training.muon import orthogonalise

# %% [markdown]
# ## Shifted targets and teacher forcing
#
# The model writes a translation one token at a time. The right translation is called the *target*, and a
# target of three words holds four questions:
#
#     given the source and   <s>                       what comes next?   der
#     given the source and   <s> der                   what comes next?   Hund
#     given the source and   <s> der Hund              what comes next?   bellt
#     given the source and   <s> der Hund bellt        what comes next?   </s>
#
# `<s>` is START, and `</s>` is END, which is how the model learns to stop. Each question gives the *true*
# earlier words, whatever the model answered before. That is **teacher forcing**. So no question waits for
# another, and one pass can ask them all. The decoder's input is the target, shifted one place to the right:
#
#     position   0     1      2       3
#     input      <s>   der    Hund    bellt
#     target     der   Hund   bellt   </s>
#
# The causal mask lets position t see inputs 0 to t, which is exactly question t. Its answer is input t + 1,
# just out of sight. Without the shift, or without the mask, the model would only learn to copy.
#
# We check that by asking the four questions one at a time, with the three parts of the library's model:
# `encode` makes the memory, `decode` runs the decoder, and `project` makes the logits. (`<unk>` is a fourth
# special token, which stands for anything that a vocabulary lacks.)

# %%
heading("Shifted targets and teacher forcing")
words = np.array(["<pad>", "<unk>", "<s>", "</s>", "the", "dog", "barks", "der", "Hund", "bellt"])
source, target = np.array([[4, 5, 6, END]]), np.array([[7, 8, 9, END]])  # (B, S) and (B, T), with B = 1
inputs = np.column_stack([[START], target[:, :-1]])  # (B, T)
show("one pair", words[np.vstack([source, inputs, target])], ["source", "input", "target"], style="")

model = Transformer(Config(vocab_size=len(words), layers=2, d_model=12, d_ff=20, heads=3), dtype=np.float64)
memory = model.encode(source, Pass())  # Pass() asks for a plain forward pass, with no dropout
answers = [model.project(model.decode(inputs[:, : t + 1], memory, source, Pass()))[0, -1] for t in range(4)]
logits = model.logits(source, target).data[0]  # (T, V). It shifts the target itself
agree("one pass gives the logits of four separate questions", logits, [answer.data for answer in answers])

# %% [markdown]
# ## The loss
#
# Take one question. Its logits $z$ are V numbers, and $p = \mathrm{softmax}(z)$ gives each token a
# probability. The right token is number $c$. The probability of the whole target is the product of $p_c$ over
# its questions, and we want that high. A logarithm turns the product into a sum, and a minus sign turns
# "high" into "low". So each question costs $-\log p_c$. This is the **cross-entropy**. The logarithm is the
# natural one, and the unit is called the *nat*. Certainty of the right token costs 0, and an even guess costs
# $\log V$.
#
# That cost only reaches 0 when $z_c$ leads by infinity, so it asks for ever more certainty. But a sentence
# has many good translations, and we were shown only one. **Label smoothing** asks for less. The wanted
# probabilities $q$ are $1 - s$ for the right token and $s / (V - 1)$ for each other, with $s = 0.1$. Each
# token $v$ of the vocabulary then costs its $-\log p_v$, in the share $q_v$. (No queries or values here.)
#
# $$ L = -\sum_v q_v \log p_v . $$
#
# With $s = 0$, that is $-\log p_c$ again. As in lesson 03, call softmax's sum $Z = \sum_k e^{z_k}$. Then
# $p_v = e^{z_v} / Z$, so $\log p_v = z_v - \log Z$. Put that in, and use $\sum_v q_v = 1$:
#
# $$ L = -\sum_v q_v z_v + \log Z \sum_v q_v = \log Z - \sum_v q_v z_v . $$
#
# By hand, with V = 3, logits (2, 1, 0), and the first token right:
#
#     Z = 7.389 + 2.718 + 1 = 11.107      log Z = 2.408      p = (0.665, 0.245, 0.090)
#     s = 0:     q = (1, 0, 0)            L = 2.408 - 2            = 0.408
#     s = 0.1:   q = (0.9, 0.05, 0.05)    L = 2.408 - (1.8 + 0.05) = 0.558
#
# ## Its gradient
#
# Differentiate the two terms of L by one logit, $z_j$. Only one term of Z holds it, so
# $\partial Z / \partial z_j = e^{z_j}$. By the chain rule,
#
# $$ \frac{\partial \log Z}{\partial z_j} = \frac{1}{Z} \, e^{z_j} = p_j . $$
#
# In $\sum_v q_v z_v$ too, only one term holds $z_j$, and its slope is $q_j$. So $dz_j = p_j - q_j$, or for
# all V logits at once,
#
# $$ dz = p - q . $$
#
# The gradient is what the model said, minus what it should have said. Here it is (-0.235, 0.195, 0.040), and
# a step *against* it raises the right logit and lowers the others. It is 0 when $p = q$, so the pushing stops
# at 90%. The loss there is $-\sum_v q_v \log q_v$, which is above 0: a smoothed loss has a *floor*.
#
# One step remains. Stack the decoder's outputs for N questions as the rows of X (N, D), and let E (V, D) be
# the embeddings. Lesson 05 gave the rest:
#
#     z  = X Eᵀ      (N, D) @ (D, V)
#     dX = dz E      (N, V) @ (V, D)
#     dE = dzᵀ X     (V, N) @ (N, D)
#
# The op returns the sum of the N losses. If we then scale that sum, the factor comes back as `dloss`.


# %%
@op
def smoothed_loss(x: Array, table: Array, targets: Array, smoothing: float) -> tuple[Array, Backward]:
    z = x @ table.T  # (N, V)
    z -= z.max(axis=-1, keepdims=True)  # as in lesson 01: the same p, and no overflow
    log_p = z - np.log(np.exp(z).sum(axis=-1, keepdims=True))
    q = np.full(z.shape, smoothing / (len(table) - 1))
    q[np.arange(len(targets)), targets] = 1 - smoothing

    def backward(dloss: Array) -> Grads:
        dz = (np.exp(log_p) - q) * dloss  # (N, V)
        return dz @ table, dz.T @ x

    return -(q * log_p).sum(), backward


heading("The loss and its gradient")
identity, first = np.eye(3), np.array([0])  # with the identity as its table, the op takes logits as they are
loss, backward = smoothed_loss.raw(np.array([[2.0, 1, 0]]), identity, first, 0.1)
agree("L is what we worked by hand", loss, 0.558, 1e-3)
agree("so is dz", backward(1)[0], [[-0.235, 0.195, 0.04]], 1e-3)

rng = np.random.default_rng(0)
arguments = rng.normal(size=(4, 5)), rng.normal(size=(7, 5)), np.array([6, 0, 2, 2]), 0.1  # N = 4, V = 7
assert gradcheck(smoothed_loss, *arguments)
print("checked: dX and dE match finite differences")
ours, its = smoothed_loss.raw(*arguments), ops.projected_cross_entropy.raw(*arguments)
agree("our loss is the library's", ours[0], its[0])
agree("so are its gradients", np.vstack(ours[1](np.array(0.25))), np.vstack(its[1](np.array(0.25))))

leads = np.linspace(-2, 10, 601)
figure, axes = new_figure(size=(6.5, 3.5))
for smoothing, colour in [(0.0, "C3"), (0.1, "C0")]:
    curve = [smoothed_loss.raw(np.array([[lead, 0, 0]]), identity, first, smoothing)[0] for lead in leads]
    axes.plot(leads, curve, color=colour, label=f"smoothing {smoothing}")
best = leads[np.argmin(curve)]
agree("the smoothed loss is least where p is 0.9", np.exp(best) / (np.exp(best) + 2), 0.9, 0.01)
axes.plot(best, min(curve), "o", color="C0", label=f"its floor, {min(curve):.3f}")
axes.set(
    xlabel="lead of the right logit over the other two", ylabel="loss", title="Smoothing limits certainty"
)
axes.legend()
save(figure, "08_smoothing", "As the right logit's lead grows, only the smoothed loss turns back up.")

# %% [markdown]
# In the picture, the red loss falls for ever as the right logit pulls ahead. The blue one turns back up.
#
# `model.loss` does all of this for a batch. It shifts the target, runs the model, and drops the positions
# whose target is padding. It returns the summed loss, both `smoothed` and `unsmoothed`, and the number of
# real `tokens`. We divide by that number, so that the gradient's size does not depend on the batch's.

# %%
result = model.loss(source, target)
by_hand = smoothed_loss.raw(logits, np.eye(len(words)), target[0], 0.1)[0]
agree("model.loss is this loss, summed over the four questions", result.smoothed.item(), by_hand)
(result.smoothed / result.tokens).backward()

# %% [markdown]
# ## Adam
#
# Every weight $w$ now has a gradient, which we call $g$. A rule that turns gradients into moves is an
# *optimiser*. Lesson 02's was gradient descent: take $\eta g$ from $w$, where $\eta$ is the learning rate.
# It has two troubles, and the paper's optimiser, **Adam**, cures both. It treats each weight by itself, so
# all that follows is about one weight, and $t$ now counts the steps of training.
#
# **Gradients are noisy**, since each comes from one batch. So keep a running mean $m$, which starts at 0 and
# at step $t$ moves a little towards the newest gradient. It keeps a share $\beta_1 = 0.9$ of its old self:
#
# $$ m_t = \beta_1 m_{t-1} + (1 - \beta_1) \, g_t . $$
#
# **Gradients differ in size**, so that no one rate suits all weights. So keep a running mean $v$ of the
# square too, with $\beta_2 = 0.98$:
#
# $$ v_t = \beta_2 v_{t-1} + (1 - \beta_2) \, g_t^2 . $$
#
# Then move by $\eta \, m / \sqrt{v}$. Double every gradient, and $m$ and $\sqrt{v}$ both double, so their
# size drops out. A weight whose gradients agree moves by about $\eta$, and one whose gradients quarrel moves
# less.
#
# There is one flaw. From $m_0 = 0$, we get $m_1 = (1 - \beta_1) g_1$, and then
# $m_2 = (1 - \beta_1)(g_2 + \beta_1 g_1)$. Each step multiplies the older terms by $\beta_1$ once more, so
#
# $$ m_t = (1 - \beta_1) (g_t + \beta_1 g_{t-1} + \dots + \beta_1^{t-1} g_1) . $$
#
# The shares of a mean should sum to 1. These sum to $(1 - \beta_1)(1 + \beta_1 + \dots + \beta_1^{t-1})$.
# Multiply that out, and all but two terms cancel, which leaves $1 - \beta_1^t$. So $m$ starts too small by
# just that factor, and $v$ likewise. Dividing by it is **bias correction**, and completes Adam:
#
# $$ \hat m = \frac{m_t}{1 - \beta_1^t}, \quad \hat v = \frac{v_t}{1 - \beta_2^t}, \quad
#    w \leftarrow w - \eta \, \frac{\hat m}{\sqrt{\hat v} + \epsilon} . $$
#
# $\epsilon = 10^{-9}$ is there so that we never divide by 0. By hand, for gradients of 2 and then -1, with
# the move in units of $\eta$:
#
#     t   g    m                   v                          corrected m, v    move
#     1   2    0.1·2 = 0.2         0.02·4 = 0.08              2, 4              2 / 2         = 1
#     2   -1   0.18 - 0.1 = 0.08   0.0784 + 0.02 = 0.0984     0.421, 2.485      0.421 / 1.576 = 0.267
#
# The corrections divide by 0.1 and 0.02 at step 1, and by 1 - 0.9² = 0.19 and 1 - 0.98² = 0.0396 at step 2.


# %%
class OurAdam:
    def __init__(self, beta2: float = 0.98, correct: bool = True) -> None:
        self.beta1, self.beta2, self.correct = 0.9, beta2, correct
        self.m: Array = 0.0
        self.v: Array = 0.0
        self.t = 0

    def move(self, g: Array) -> Array:
        """What to take from the weights, in units of the learning rate. It has the shape of g."""
        self.t += 1
        m = self.m = self.beta1 * self.m + (1 - self.beta1) * g
        v = self.v = self.beta2 * self.v + (1 - self.beta2) * g * g
        if self.correct:
            m, v = m / (1 - self.beta1**self.t), v / (1 - self.beta2**self.t)
        return m / (np.sqrt(v) + 1e-9)


heading("Adam")
agree("the moves are those that we worked by hand", list(map(OurAdam().move, [2, -1])), [1, 0.267], 1e-3)

gradient = model.weights.grad  # of every weight, end to end
sizes = [np.percentile(abs(values), [10, 50, 90]) for values in (gradient, OurAdam().move(gradient))]
rows, columns = ["gradient", "Adam's first move"], ["10% are below", "50%", "90%"]
show(f"sizes over the {gradient.size:,} weights of our model", sizes, rows, columns, ".4f")

our_adam, adam, expected = OurAdam(), Adam(model.weights), model.weights.data.copy()
for _ in range(20):
    adam.zero_grad()  # or backward() would add to the last gradient
    model.loss(source, target).smoothed.backward()
    expected -= 0.01 * our_adam.move(model.weights.grad)
    adam.step(0.01)
agree("after 20 steps, our Adam has the library's weights", expected, model.weights.data)
guesses = model.logits(source, target).data[0].argmax(axis=-1)
print("The model's four answers, before:", *words[logits.argmax(axis=-1)], " and after:", *words[guesses])

# %% [markdown]
# ## Does bias correction matter?
#
# Both $m$ and $v$ start too small, so you might hope that the errors cancel. Give Adam the same gradient at
# every step. The move should be exactly 1 each time. We try the paper's $\beta_2$, and also 0.999, which is
# the usual choice elsewhere.

# %%
heading("Does bias correction matter?")
kinds = {
    "corrected": OurAdam(),
    "uncorrected, beta2 = 0.98": OurAdam(0.98, correct=False),
    "uncorrected, beta2 = 0.999": OurAdam(0.999, correct=False),
}
moves = np.array([[kind.move(5.0) for _ in range(3000)] for kind in kinds.values()])  # (3, steps)
steps = np.array([1, 3, 10, 30, 100, 300, 3000])
show("the move at each step, for a steady gradient", moves[:, steps - 1], list(kinds), list(steps), ".2f")
agree("with the correction, every move is 1", moves[0], np.ones(3000), 1e-6)
print(f"Without it, the move reaches {moves[1].max():.1f}, or {moves[2].max():.1f} with beta2 = 0.999.")

figure, axes = new_figure(size=(6.5, 3.5))
for label, curve, colour in zip(kinds, moves, ["C0", "C1", "C3"], strict=True):
    axes.plot(np.arange(1, 3001), curve, color=colour, label=label.replace("beta2", "β₂"))
axes.set(xscale="log", xlabel="step", ylabel="move / learning rate", title="Adam on a steady gradient")
axes.legend()
save(figure, "08_bias_correction", "Corrected, Adam's move is always 1; uncorrected, it overshoots.")

# %% [markdown]
# They do not cancel, because $m$ fills up in tens of steps while $v$ is still too small.
#
# ## Warm-up
#
# Even corrected, Adam starts rashly. At step 1, $\hat m = g$ and $\hat v = g^2$, so *every* weight moves by
# the full $\eta$, however faint or accidental its gradient. Those moves add up along each sum in a matrix
# product, and again through the layers. So the paper starts with a tiny rate, and raises it in a straight
# line for the first W steps, the **warm-up**. After that the rate falls, so that the weights can settle.
# This *schedule* is the gentle start that lesson 06 promised:
#
# $$ \eta_t = D^{-0.5} \cdot \min(t \cdot W^{-1.5}, \; t^{-0.5}) . $$
#
# The two arms meet at $t = W$, where $\eta = 1 / \sqrt{D W}$. For the base model, that is
# $1 / \sqrt{512 \cdot 4000}$, or 0.0007. A wider model has longer sums, and gets a lower rate.
#
# To see whether it matters, we train a narrow model of four layers to write four symbols in reverse. One run
# warms up. A second has the same first weights and the same batches, but starts at the peak rate and stays
# there until step W. From then on the two rates are equal. A third is like the second, at a fifth of its
# rate. We repeat all three with three random seeds. `SCALE` multiplies the whole schedule.

# %%
WIDTH, WARMUP, STEPS, SCALE = 32, 100, 160, 0.55
WAYS = {"with warm-up": (True, SCALE), "without": (False, SCALE), "without, low rate": (False, SCALE / 5)}


def rate(step: int, warm: bool = True, scale: float = SCALE) -> float:
    step = step if warm else max(step, WARMUP)
    return scale * WIDTH**-0.5 * min(step * WARMUP**-1.5, step**-0.5)


def learn_to_reverse(seed: int, warm: bool, scale: float, kind: type = Adam) -> list[float]:
    """The loss at each step."""
    model = Transformer(Config(vocab_size=12, layers=4, d_model=WIDTH, d_ff=64, heads=2, seed=seed))
    optimiser, rng, losses = kind(model.weights), np.random.default_rng(seed), []
    for step in range(1, STEPS + 1):
        symbols = rng.integers(END + 1, 12, (32, 4))  # (B, S), of 8 kinds
        loss = model.loss(symbols, symbols[:, ::-1])
        optimiser.zero_grad()
        (loss.smoothed / loss.tokens).backward()
        optimiser.step(rate(step, warm, scale))
        losses.append(float(loss.unsmoothed) / loss.tokens)
    return losses


heading("Warm-up")
span = range(1, STEPS + 1)
its_rates = [learning_rate(step, WIDTH, WARMUP, SCALE) for step in span]
agree("our schedule is the library's", [rate(step) for step in span], its_rates)
print("Training nine small models...")
runs = np.array([[learn_to_reverse(seed, *way) for seed in range(3)] for way in WAYS.values()])
final = runs[..., -20:].mean(axis=-1)  # (ways, seeds)
show("unsmoothed loss over the last 20 steps", final, list(WAYS), ["seed 0", "seed 1", "seed 2"])
print(f"Guessing among the 8 symbols, without a look at the source, costs log 8 = {np.log(8):.3f}.")
assert final[[0, 2]].max() < final[1].min(), "the high rate without warm-up no longer does worst"
print("checked: at the high rate, the runs without warm-up end above all the others")

figure, (left, right) = new_figure(1, 2, (9, 3.5))
for curves, (label, way), colour in zip(runs, WAYS.items(), ["C0", "C3", "C2"], strict=True):
    left.plot(span, [rate(step, *way) for step in span], "-" if way[0] else "--", color=colour, label=label)
    right.plot(span, curves.T, color=colour, linewidth=1)
right.axhline(np.log(8), color="black", linestyle=":", label="guessing")
left.set(xlabel="step", title="Learning rate")
right.set(xlabel="step", title="Loss, for three seeds each", ylim=(0, 3))
left.legend(loc="center right")
right.legend()
save(figure, "08_warm_up", "At a high rate, the runs without warm-up end with the highest loss.")

# %% [markdown]
# The red runs never had a lower rate than the blue, and yet they learned less. Their first steps did lasting
# harm. We chose a peak rate high enough to show that in seconds. The green runs show the other cure: a low
# enough rate needs no warm-up, and in a model this small it may even win. So what warm-up buys here is
# safety. A rate that is too high does far less harm, which matters when each try takes days.
#
# ## After the paper: what beat Adam
#
# Adam evens out the *entries* of a gradient. But a matrix acts on whole vectors. Take one fact on trust: any
# matrix $G$ has a set of *directions*, at right angles to each other, and stretches each by a *strength*
# $s_i$ of its own (a *singular value*). In a matrix's gradient, a few directions are far stronger than the
# rest. Those few limit the rate, so the rest hardly learn. Evening out the entries does little about that.
#
# **Muon** (Jordan et al., 2024) keeps the directions and sets every strength to about 1. It need not find
# them: $G G^T G$ has the same directions, with strengths $s_i^3$. So products alone can put each $s_i$
# through a polynomial. The one below, applied three times, takes anything from 0.02 to 1 to roughly 1.


# %%
def even_out(g: Array) -> Array:
    g = g / np.linalg.norm(g)  # now no strength is over 1
    for _ in range(3):
        gram = g @ g.T
        g = 3.4445 * g - 4.7750 * gram @ g + 2.0315 * gram @ gram @ g
    return g


heading("After the paper: what beat Adam")
fresh = Transformer(Config(vocab_size=12, layers=1, d_model=WIDTH, d_ff=64, heads=2))
symbols = np.random.default_rng(0).integers(END + 1, 12, (32, 4))
fresh.loss(symbols, symbols[:, ::-1]).smoothed.backward()
g = fresh.weights["decoder.0.feed_forward.w1"].grad  # (32, 64)
agree("our evened-out gradient is the library's", even_out(g), orthogonalise(g), 1e-4)
ways = {"gradient": g, "Adam's move": OurAdam().move(g), "Muon's move": even_out(g)}
strengths, ranks = np.linalg.svdvals(list(ways.values())), np.array([1, 2, 4, 8, 16])
shares = strengths[:, ranks - 1] / strengths[:, :1]
show("the 1st, 2nd, 4th... strength, over the greatest", shares, list(ways), list(ranks), ".2f")

muons = np.array([learn_to_reverse(seed, *WAYS["with warm-up"], Muon) for seed in range(3)])
spans = np.array([runs[0], runs[2], muons]).reshape(3, 3, 4, -1).mean(axis=(1, 3))  # (ways, quarters)
rows = ["Adam, with warm-up", "Adam, low rate", "Muon, with warm-up"]
show("unsmoothed loss in each quarter of the run, over three seeds", spans, rows, [1, 2, 3, 4], ".2f")
assert spans[2, -1] < spans[:2, -1].min(), "Muon no longer ends lowest"
print("checked: Muon starts more slowly, and ends lowest")

# %% [markdown]
# The library's `Muon` does this to a running mean of each matrix's gradient, like Adam's $m$. It leaves
# embeddings, gains and biases to Adam. On real text it gets much further than Adam in a short run, so the
# preset `tiny` uses it. `docs/recipe.md` has the figures.
#
# The lessons stay with the paper. From here on we use the library's `model.loss`, `Adam` and `learning_rate`.
# You have now derived every gradient in the Transformer.
#
# ## Things to try
#
# 1. Find $dz$ the long way: $dp_v = -q_v / p_v$, then softmax's backward function from lesson 03. Why is
#    the short way safer when some $p_v$ rounds to 0?
# 2. Work out the floor of the smoothed loss for V = 37,000. Could base's loss ever come down to 1?
# 3. In `learn_to_reverse`, multiply the loss by 1000 before `backward()`. Predict the change in the curves
#    before you run it. (Rounding alone will shift them a little.)
# 4. Give the model there `norm="pre"` (lesson 06), or `layers=1`. Does it still need its warm-up?
#    (If not, the `assert` on `final` will fail. That is an answer too.)
# 5. Take out that check, and try a `SCALE` of 0.1, 0.2, 0.3 and 0.4. Compare the first two rows each time.
#    Which of the two depends less on your choice?
