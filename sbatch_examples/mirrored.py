"""Trains with MultiWorkerMirroredStrategy, which finds its workers in TF_CONFIG.

Nothing in this script is specific to yoke or Slurm.
"""

import tensorflow as tf


def main() -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)

    def step() -> None:
        x = tf.random.normal([32])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((weight * x - 3 * x) ** 2)
        weight.assign_sub(0.1 * tape.gradient(loss, weight))

    for _ in range(50):
        strategy.run(step)
    print(f"one of {strategy.num_replicas_in_sync} replicas has learnt {weight.numpy():.2f}")


if __name__ == "__main__":
    main()
