"""Runs an example that defines `trainer`: uninterrupted, then stopped at a checkpoint, then resumed."""

import json
import os
import shutil
import sys

import torch
import transformers

directory, example, stop_step = sys.argv[1:]
os.chdir(directory)
torch.set_num_threads(1)
training_step, train = transformers.Trainer.training_step, transformers.Trainer.train


class StopCallback(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = control.should_training_stop = state.global_step == int(stop_step)


def run_example(callback=None, **options):
    steps, namespace = [], {}

    def record_step(self, model, inputs, *args):
        batch = {name: values.tolist() for name, values in inputs.items()}
        loss = training_step(self, model, inputs, *args)
        steps.append({"batch": batch, "loss": loss.item()})
        return loss

    def train_with_options(self):
        if callback:
            self.add_callback(callback)
        return train(self, **options)

    transformers.Trainer.training_step, transformers.Trainer.train = record_step, train_with_options
    transformers.set_seed(0)
    exec(example, namespace)
    return steps, namespace["trainer"].args.output_dir


uninterrupted, output_directory = run_example()
shutil.rmtree(output_directory)
stopped, _ = run_example(StopCallback())
resumed, _ = run_example(resume_from_checkpoint=True)
print("\n" + json.dumps({"uninterrupted": uninterrupted, "stopped": stopped, "resumed": resumed}))
