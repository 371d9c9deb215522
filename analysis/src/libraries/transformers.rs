//! The transformers library: its Trainer, and `generate`.

use super::{Duty, Habit, Library};

pub(super) const TRAINER: &Library = &Library {
    name: "transformers",
    packages: &["transformers/trainer.py"],
    habits: HABITS,
    advice: ADVICE,
    ..Library::UNKNOWN
};

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::Loads, is: "Trainer's data loader", signs: &[("transformers/trainer.py", "get_batch_samples")],
        fixes: &[("workers", "raise dataloader_num_workers in TrainingArguments by {workers} (an IterableDataset must \
                              split its data among them), or prepare the data once, with Dataset.map")] },
    Habit { duty: Duty::Saves, is: "Trainer saving a checkpoint", signs: &[("transformers/trainer.py", "_save_checkpoint")],
        fixes: &[("rarer", "raise save_steps in TrainingArguments, to save {often}; a crash then loses up to that much"), ("thread", "")] },
    Habit { duty: Duty::Reports, is: "Trainer logging or evaluating", signs: &[("transformers/trainer.py", "_maybe_log_save_evaluate")],
        fixes: &[("rarer", "raise logging_steps or eval_steps in TrainingArguments, to do it only {often}"), ("scalar-readback|blocking-copy|pageable-copy", "make logging_steps and eval_steps in TrainingArguments ten times as large"), ("thread", "")] },
    Habit { duty: Duty::Unasked, is: "Trainer emptying the allocator's cache", signs: &[("accelerate/utils/memory.py", "clear_device_cache")],
        fixes: &[("allocator-sync", "leave torch_empty_cache_steps in TrainingArguments unset")] },
    Habit { duty: Duty::Decides, is: "generate() testing after each token whether to stop", signs: &[("transformers/generation/", "")],
        fixes: &[("scalar-readback|blocking-copy|excess-sync|library", "generate() must read a value back for each token, so give each token more work: pass more prompts in one batch, or, for long answers, cache_implementation=\"static\", which also compiles the decode step")] },
];

const COMPILE: &str = "pass torch_compile_mode=\"reduce-overhead\" to TrainingArguments, and pad the batches to a few \
                       fixed lengths (pad_to_multiple_of); or raise per_device_train_batch_size, and tune the \
                       learning rate again";

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("launch-bound", "kernels|blocked|library", COMPILE),
    ("slow-kernels", "tf32", "pass tf32=True to TrainingArguments"),
    ("slow-kernels", "half", "pass bf16=True to TrainingArguments; before Ampere, fp16=True"),
    ("slow-kernels", "optimizer", "pass optim=\"adamw_torch_fused\" to TrainingArguments"),
    ("launch-bound", "optimizer", "pass optim=\"adamw_torch_fused\" to TrainingArguments"),
    ("input-stall", "workers", "raise dataloader_num_workers in TrainingArguments by {workers}, and pass \
                                dataloader_persistent_workers=True; an IterableDataset must split its data among them"),
    ("pageable-copy", "upload", "pass dataloader_pin_memory=True to TrainingArguments"),
    ("blocking-copy", "upload", "pass accelerator_config={\"non_blocking\": True} to TrainingArguments, and leave \
                                 dataloader_pin_memory on"),
    ("scalar-readback", "library", "pass logging_nan_inf_filter=False to TrainingArguments, or Trainer tests the loss \
                                    on the host in every step; a step that gives NaN then shows in the logged loss"),
];
