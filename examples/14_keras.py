"""Lesson 14: a Keras model, by way of the StableHLO that TensorFlow's XLA path writes."""

import keras
import kintile as kt
import numpy as np
import tensorflow as tf

layers = keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(4)
model = keras.Sequential([keras.Input((12, 12, 3)), *layers])
images = tf.random.normal((2, 12, 12, 3))

# The model's variables are the graph's weights.
graph = kt.capture(tf.function(model), images)
print(kt.lower(graph))

result, report = kt.compile(graph, kt.Machine("dojo", mesh=(2, 2))).profile(images)
np.testing.assert_allclose(result, model(images), atol=1e-5)
print(report)
