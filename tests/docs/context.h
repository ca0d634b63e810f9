// What the docs' snippets take for granted.
#pragma once

#include <funcol/funcol.h>

#include <iostream>

#ifdef WITH_TORCH
#include <funcol/torch.h>

extern at::Tensor x;
extern at::Tensor shard;
#else
extern funcol::Tensor x;
#endif

using namespace funcol;

extern ProcessGroup world;
extern ProcessGroup group;
extern DeviceMesh mesh;
extern Tensor whole;
extern Tensor piece;
extern DTensor weight;
extern Stream stream;

absl::Status step(const DeviceMesh& mesh);
absl::Status resume_and_train(const ProcessGroup& world);
void train_one_step(const DeviceMesh& mesh);
void compute_something_else();
