//! PyTorch Lightning, under both of its package names.

use super::{Duty, Habit, Library};

pub(super) const LIGHTNING: &Library = &Library {
    name: "Lightning",
    packages: &["lightning/pytorch/", "pytorch_lightning/"],
    habits: HABITS,
    advice: ADVICE,
    ..Library::UNKNOWN
};

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::Saves, is: "Lightning saving a checkpoint", signs: &[("callbacks/model_checkpoint.py", "_save")],
        fixes: &[("rarer", "set train_time_interval or every_n_train_steps of ModelCheckpoint, to save {often}; a crash then loses up to that much"), ("thread", "pass plugins=[AsyncCheckpointIO()] to the Trainer")] },
    Habit { duty: Duty::Unasked, is: "Lightning reading the values that are logged with prog_bar=True, which it does in every step, \
                                      even with no progress bar",
        signs: &[("logger_connector/result.py", "metrics$")],
        fixes: &[("scalar-readback", "take prog_bar=True out of self.log, or pass it on_step=False, on_epoch=True, which \
                                      logs only each epoch's mean")] },
    Habit { duty: Duty::Reports, is: "Lightning's progress bar", signs: &[("callbacks/progress/", "")],
        fixes: &[("thread", ""), ("*", "pass callbacks=[TQDMProgressBar(refresh_rate=50)] or enable_progress_bar=False \
                                        to the Trainer")] },
    Habit { duty: Duty::Reports, is: "Lightning's logging", signs: &[("logger_connector/", "log_metrics"), ("logger_connector/", "update_train_step_metrics")],
        fixes: &[("thread", ""), ("*", "pass log_every_n_steps=50 or more to the Trainer")] },
    Habit { duty: Duty::Unasked, is: "self.log moving a number to the GPU", signs: &[("core/module.py", "__to_tensor")],
        fixes: &[("blocking-copy|pageable-copy", "pass self.log the tensor itself, and not a Python number")] },
];

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("launch-bound", "kernels|blocked|library", "pass torch.compile(model, mode=\"reduce-overhead\") to trainer.fit; that \
                                         needs fixed shapes. Or use larger batches, and tune the learning rate again"),
    ("slow-kernels", "half", "pass precision=\"bf16-mixed\" to the Trainer; before Ampere, \"16-mixed\""),
    ("pageable-copy", "upload", "pass pin_memory=True to the DataLoader; Lightning then copies without blocking"),
];
