//! Limits on memory are read, and what would exceed them is an error or is done another way.

#[path = "../../src/vector/headroom.rs"]
mod headroom;

use std::fs;
use std::process::Command;

use weightspace::operator::*;
use weightspace::{Accuracy, ErrorKind, Method, Noise, Options, Prior, Problem};

use crate::support::*;

/// The headroom on a machine with 8 GiB available and these further files.
fn headroom_with(name: &str, files: &[(&str, &str)]) -> f64 {
    let root = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("{name}-{}", std::process::id()));
    for (path, text) in [(
        "proc/meminfo",
        "MemTotal: 9 kB\nMemAvailable:  8388608 kB\nSwapFree: 0 kB\n",
    )]
    .iter()
    .chain(files)
    {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
    let bytes = headroom::headroom(&root);
    fs::remove_dir_all(root).unwrap();
    bytes
}

#[test]
fn the_tightest_limit_of_a_group_and_its_ancestors_holds() {
    assert_eq!(headroom_with("machine", &[]), 8.0 * 1024f64.powi(3));
    let second_version = [
        ("proc/self/cgroup", "0::/slurm/job/step\n"),
        (
            "proc/self/mountinfo",
            "1 2 0:3 / /proc rw - proc proc rw\n3 2 0:4 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw\n",
        ),
        ("sys/fs/cgroup/slurm/memory.max", "9000\n"),
        ("sys/fs/cgroup/slurm/memory.current", "2000\n"),
        ("sys/fs/cgroup/slurm/job/memory.max", "5000\n"),
        ("sys/fs/cgroup/slurm/job/memory.current", "1500\n"),
        (
            "sys/fs/cgroup/slurm/job/memory.stat",
            "anon 1200\ninactive_file 200\nactive_file 100\n",
        ),
        ("sys/fs/cgroup/slurm/job/step/memory.max", "max\n"),
        ("sys/fs/cgroup/slurm/other/memory.max", "10\n"),
    ];
    assert_eq!(headroom_with("second", &second_version), 3800.0);

    // A container that sees only its own part of the hierarchy.
    let first_version = [
        (
            "proc/self/cgroup",
            "5:cpu,cpuacct:/elsewhere\n4:memory:/docker/abc/job\n0::/\n",
        ),
        (
            "proc/self/mountinfo",
            "3 2 0:4 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
             4 2 0:5 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
        ),
        (
            "sys/fs/cgroup/memory/memory.limit_in_bytes",
            "9223372036854771712\n",
        ),
        ("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4096\n"),
        ("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "1096\n"),
        (
            "sys/fs/cgroup/memory/job/memory.stat",
            "inactive_file 1\ntotal_inactive_file 96\n",
        ),
    ];
    assert_eq!(headroom_with("first", &first_version), 3096.0);

    let resource_limits = [
        (
            "proc/self/limits",
            "Max data size   unlimited  unlimited  bytes\nMax address space   10240  unlimited  bytes\n",
        ),
        (
            "proc/self/status",
            "VmPeak:\t9 kB\nVmSize:\t   4 kB\nVmData:\t 1 kB\n",
        ),
    ];
    assert_eq!(headroom_with("resources", &resource_limits), 6144.0);
}

/// Σ for a graph with `links` random links from each node, in units that differ from row to row, and those units.
fn linked_covariance(order: usize, links: usize) -> (Sparse, Vec<f64>) {
    let mut random = Random::new(1);
    let std = random.scales(order, 20.0);
    let mut triplets = Vec::new();
    for i in 0..order {
        triplets.push((i, i, std[i] * std[i]));
        for j in (0..links).map(|link| {
            if link == 0 {
                (i + 1) % order
            } else {
                random.below(order)
            }
        }) {
            let value = 0.05 * std[i] * std[j];
            triplets.extend([(i, j, value), (j, i, value)]);
        }
    }
    (Sparse::from_triplets(order, order, triplets).unwrap(), std)
}

#[test]
fn a_sparse_noise_covariance_is_factored_only_within_the_budget() {
    // A ring has no fill. The factor of a random graph of this order takes some hundred megabytes.
    for (links, is_factored) in [(1, true), (4, false)] {
        let order = 20_000;
        let (covariance, std) = linked_covariance(order, links);
        // For G = Σz and a unit prior, y = G gives u = s/(1 + s) with s = zᵀΣz.
        let z: Vec<f64> = std.iter().map(|std| 0.01 / std).collect();
        let mut g = vec![0.0; order];
        covariance.apply(&z, &mut g).unwrap();
        let s: f64 = z.iter().zip(&g).map(|(z, g)| z * g).sum();

        let forward = Dense::row_major(order, 1, &g[..]).unwrap();
        let problem = Problem::new(
            forward,
            Noise::covariance(covariance).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap();
        let solution = problem.solve(&g).unwrap();
        assert_near(solution.u(), &[s / (1.0 + s)], 1e-6);
        assert_eq!(
            matches!(solution.report().accuracy, Accuracy::Estimate { .. }),
            !is_factored
        );
    }
}

const CHILD: &str = "WEIGHTSPACE_TEST_HAS_LITTLE_MEMORY";

#[test]
fn what_does_not_fit_under_a_limit_is_an_error_or_is_iterated() {
    if std::env::var_os(CHILD).is_none() {
        let name = "memory::what_does_not_fit_under_a_limit_is_an_error_or_is_iterated";
        let mut child = Command::new("sh");
        child
            .args(["-c", "ulimit -v 1000000 && exec \"$0\" --exact \"$1\""])
            .arg(std::env::current_exe().unwrap())
            .arg(name);
        let output = child
            .env(CHILD, "1")
            .env("RAYON_NUM_THREADS", "2")
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
        return;
    }
    let order = 20_000;
    let gains: Vec<f64> = (0..order).map(|cell| 1.0 + (cell % 50) as f64).collect();
    let forward = Diagonal::new(&gains[..]).unwrap();
    let problem = Problem::new(&forward, Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
    assert_fails(
        problem.solve_with(&gains, by(Method::Svd)),
        ErrorKind::Unsupported,
        &["does not fit in memory"],
    );

    // A budget that the process cannot spend is cut down.
    let options = Options::new()
        .acceleration(weightspace::Acceleration::Reorthogonalised)
        .memory_budget(1 << 40);
    let solution = problem
        .with_prior(Prior::std(1.0).unwrap())
        .unwrap()
        .solve_with(&gains, options)
        .unwrap();
    assert_near(
        solution.u(),
        &gains
            .iter()
            .map(|g| g * g / (1.0 + g * g))
            .collect::<Vec<_>>(),
        1e-6,
    );
}
