"""A user's model and data, made into a risk.

`preparing.prepare` takes them through five steps, and returns a `scoring.Scorer`:

1. Read the examples: `inputs`.
2. Copy the model, and settle its prior: `copying`, `prior`, `normalising`.
3. Check the model and the loss: `checks`, `purity`, `own_loss`.
4. Record a pass, and the answers that every form must give: `recording`, `reference`.
5. Split the model at its frozen part and its head: `splitting`, `frozen`, `head`.
"""
