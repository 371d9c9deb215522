//! Python itself, and the packages for arithmetic on the CPU that all frameworks are used with.

use super::habits::RANGE;
use super::{Duty, Habit, Library};

pub(super) const PYTHON: &Library = &Library { name: "Python", habits: HABITS, ..Library::UNKNOWN };

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::AwaitsGil, signs: &[(RANGE, "Waiting for GIL")], is: "", fixes: &[] },
    Habit { duty: Duty::Collects, signs: &[("<built-in>", "collect$"), (RANGE, "Python GC")], is: "", fixes: &[] },
    Habit { duty: Duty::Saves, signs: &[("numpy/lib/", "savez"), ("/pickle.py", "dump$"), ("safetensors/", "save")], is: "saving a file", fixes: &[] },
    Habit { duty: Duty::Reports, is: "a metric on the CPU", signs: &[("sklearn/metrics/", ""), ("sacrebleu/", ""), ("rouge_score/", ""), ("jiwer/", ""), ("pycocotools/", "")],
        fixes: &[("on-gpu", "compute it on the GPU, as torchmetrics does: update() in each step, and compute() where \
                             you log")] },
    Habit { duty: Duty::Reports, is: "logging", fixes: &[],
        signs: &[("/logging/", ""), ("tqdm/", "refresh"), ("wandb/", ""), ("tensorboard", ""), ("mlflow/", ""), ("matplotlib/", ""), ("/rich/", ""), ("psutil/", ""), ("pynvml", "")] },
    Habit { duty: Duty::AwaitsPeer, is: "a wait for another thread or process", fixes: &[],
        signs: &[("multiprocessing/", ""), ("concurrent/futures/_base.py", ""), ("/subprocess.py", "")] },
    Habit { duty: Duty::AwaitsPeer, is: "a request to another machine", fixes: &[],
        signs: &[("/http/client.py", ""), ("urllib", ""), ("httpcore/", ""), ("botocore/", ""), ("fsspec/", ""), ("grpc/_channel.py", ""), ("/ray/", "get")] },
    Habit { duty: Duty::Formats, is: "writing numbers as text", signs: &[("numpy/lib/", "savetxt"), ("/json/encoder.py", ""), ("/csv.py", ""), ("pandas/io/formats/", "")],
        fixes: &[("binary", "write the array as it is, with numpy.save or to Parquet, and change what reads the file \
                             to match")] },
    Habit { duty: Duty::Computes, is: "arithmetic on the CPU", fixes: &[],
        signs: &[("/scipy/", ""), ("/numpy/", ""), ("/sklearn/", ""), ("/skimage/", ""), ("/pandas/", ""), ("/librosa/", ""), ("<built-in>", "linear_sum_assignment")] },
];
