from numpy import cosh, einsum, exp, eye, logaddexp, tanh


def linear(rows, matrix, offset):
    def back(g):
        return [einsum("no,io->ni", g, matrix), einsum("ni,no->io", rows, g), einsum("no->o", g)]

    return einsum("ni,io->no", rows, matrix) + offset, back


def softmax(z):
    s = exp(z - logaddexp.reduce(z, -1, keepdims=True))
    jacobian = s[..., :, None] * (eye(s.shape[-1]) - s[..., None, :])
    return s, lambda g: (einsum("...i,...ij->...j", g, jacobian),)


def bent_attention(a, b, c, bend, slope):
    root = a.shape[1] ** 0.5
    raw = einsum("td,sd->ts", a, b) / root
    s, through = softmax(bend(raw))

    def back(g):
        e = through(einsum("te,se->ts", g, c))[0] * slope(raw) / root
        return einsum("ts,sd->td", e, b), einsum("ts,td->sd", e, a), einsum("ts,te->se", s, g), None

    return einsum("ts,se->te", s, c), back


def attention(a, b, c):
    return bent_attention(a, b, c, lambda z: z, lambda z: 1)


def capped_attention(a, b, c, most):
    return bent_attention(a, b, c, lambda z: most * tanh(z / most), lambda z: cosh(z / most) ** -2)
