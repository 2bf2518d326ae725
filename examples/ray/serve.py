"""Serves a classifier over HTTP with Ray Serve. It is compiled once, and each replica runs it on its own CPUs."""

import io
import json
import sys
import urllib.request

import numpy as np
import ray
from ray import serve
from starlette.requests import Request

import planish
import planish.ray


@serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 1})
class Classifier:
    def __init__(self, model: "ray.ObjectRef[planish.Module]") -> None:
        self.model = planish.ray.for_worker(model)

    async def __call__(self, request: Request) -> list[int]:
        """The body is an npy file of pictures."""
        scores = self.model(np.load(io.BytesIO(await request.body())))
        return [int(row.argmax()) for row in scores]


def main(port: int) -> None:
    model = planish.compile("zoo:resnet18")
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(Classifier.bind(ray.put(model)))  # type: ignore[attr-defined]

    picture = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    body = io.BytesIO()
    np.save(body, picture)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}", body.getvalue()) as response:
        classes = json.load(response)
    print("the server answers", classes)
    assert classes == [model(picture).argmax()]
    serve.shutdown()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 8000)
