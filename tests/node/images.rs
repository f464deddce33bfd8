//! Builds the node's images with buildah and no registry: the project's Dockerfile, and stand-ins for NVIDIA's.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use lab::{Result, bail, repository};

use crate::machine::ctr;
use crate::run;

pub const REGISTRY: &str = "localhost";
pub const PAUSE: &str = "localhost/pause:1";
const OPERATOR: &str = concat!("localhost/gpu-operator:", env!("CARGO_PKG_VERSION"));
/// The versions of the driver's stand-in.
pub const DRIVERS: [&str; 2] = ["595.91.07", "600.10.01"];
const BUILDER: &str = "localhost/builder:1";
const PROGRAMS: [&str; 12] = [
    "driver-manager",
    "nvidia-driver",
    "nvidia-smi",
    "nvidia-toolkit",
    "nvidia-validator",
    "config-manager",
    "nvidia-device-plugin",
    "gpu-feature-discovery",
    "nvidia-mig-manager",
    "nvidia-mig-parted",
    "dcgm-exporter",
    "train",
];

/// Kept between runs, so that only what has changed is compiled again.
fn cache(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("node").join(name)
}

/// Fetches the crates, which has to happen before the network goes.
pub fn vendor_crates() -> Result<()> {
    let mut vendor = Command::new(env!("CARGO"));
    vendor.args(["vendor", "--locked", "--quiet", "--respect-source-config"]).arg(cache("vendor"));
    run(vendor.current_dir(repository())).map(drop)
}

fn buildah(args: &[&str]) -> Result<String> {
    run(Command::new("buildah").args(["--storage-driver=overlay", "--cgroup-manager=cgroupfs"]).args(args))
}

/// Makes an image of what `fill` puts into an empty directory.
fn from_scratch(name: &str, config: &[&str], fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let container = buildah(&["from", "scratch"])?;
    fill(Path::new(&buildah(&["mount", &container])?))?;
    buildah(&[&["config"], config, &[&container]].concat())?;
    buildah(&["commit", "--quiet", "--rm", &container, name]).map(drop)
}

/// Hands an image to the node's containerd, and returns the size of its archive.
fn import(name: &str) -> Result<u64> {
    let directory = tempfile::tempdir()?;
    let archive = directory.path().join("image.tar");
    buildah(&["push", "--quiet", name, &format!("docker-archive:{}:{name}", archive.display())])?;
    run(ctr().args(["images", "import"]).arg(&archive))?;
    Ok(fs::metadata(archive)?.len())
}

/// Makes an image from scratch, and hands it to the node.
pub fn build(name: &str, config: &[&str], fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    from_scratch(name, config, fill)?;
    import(name).map(drop)
}

pub fn install_busybox(root: &Path) -> Result<()> {
    fs::create_dir(root.join("bin"))?;
    fs::create_dir(root.join("tmp"))?;
    let busybox = lab::busybox()?;
    fs::copy(&busybox, root.join("bin/busybox"))?;
    let applets = run(Command::new(busybox).arg("--list"))?;
    Ok(applets
        .lines()
        .filter(|name| *name != "busybox")
        .try_for_each(|name| symlink("busybox", root.join("bin").join(name)))?)
}

/// conda-forge's build uses no library, but is started by the dynamic loader.
fn install_kubectl(root: &Path) -> Result<()> {
    fs::copy(lab::program("kubectl")?, root.join("bin/kubectl"))?;
    for (directory, loader) in [("lib64", "ld-linux-x86-64.so.2"), ("lib", "ld-linux-aarch64.so.1")] {
        let source = Path::new("/").join(directory).join(loader);
        if source.exists() {
            fs::create_dir(root.join(directory))?;
            fs::copy(source, root.join(directory).join(loader))?;
        }
    }
    Ok(())
}

fn install_stand_ins(root: &Path) -> Result<()> {
    install_busybox(root)?;
    fs::write(root.join("stand_in.sh"), include_str!("stand_in.sh"))?;
    fs::set_permissions(root.join("stand_in.sh"), fs::Permissions::from_mode(0o755))?;
    Ok(PROGRAMS.iter().try_for_each(|program| symlink("/stand_in.sh", root.join("bin").join(program)))?)
}

/// `add_to_driver` can put more into the driver's images.
pub fn build_stand_ins(add_to_driver: impl Fn(&Path) -> Result<()>) -> Result<()> {
    build(PAUSE, &[r#"--entrypoint=["/bin/sleep", "2147483647"]"#], install_busybox)?;
    // The exporter is the one operand here that runs its image's own entry point.
    build(&format!("{REGISTRY}/stand-in:1"), &[r#"--entrypoint=["dcgm-exporter"]"#, "--env=PATH=/bin"], |root| {
        install_stand_ins(root)?;
        install_kubectl(root)?;
        // NVIDIA's runtime writes the cache of libraries there.
        fs::create_dir(root.join("etc"))?;
        fs::write(root.join("generated.json"), lab::generated_mig_profiles().to_string())?;
        Ok(fs::write(root.join("mig_manager.sh"), include_str!("../mig_manager.sh"))?)
    })?;
    DRIVERS.iter().try_for_each(|version| {
        let config = ["--env=PATH=/bin", &format!("--env=DRIVER_VERSION={version}")];
        build(&format!("{REGISTRY}/driver:{version}-ubuntu22.04"), &config, |root| {
            install_stand_ins(root)?;
            add_to_driver(root)
        })
    })
}

/// Builds the Dockerfile on a base that borrows this machine's compilers, and returns the image's size.
pub fn build_operator() -> Result<u64> {
    from_scratch(BUILDER, &["--env=PATH=/toolchain/bin:/usr/bin"], |root| {
        for directory in ["bin", "lib", "lib64"] {
            symlink(Path::new("usr").join(directory), root.join(directory))?;
        }
        for directory in ["tmp", ".cargo"] {
            fs::create_dir(root.join(directory))?;
        }
        let vendored = "source.crates-io.replace-with = 'vendored'\nsource.vendored.directory = '/vendor'\n";
        Ok(fs::write(root.join(".cargo/config.toml"), vendored)?)
    })?;
    let Some(toolchain) = Path::new(env!("CARGO")).ancestors().nth(2) else { bail!("cargo is not in a toolchain") };
    fs::create_dir_all(cache("target"))?;
    let volumes = [
        (Path::new("/usr"), "/usr:ro"),
        (Path::new("/etc/alternatives"), "/etc/alternatives:ro"),
        (toolchain, "/toolchain:ro"),
        (&cache("vendor"), "/vendor:ro"),
        (&cache("target"), "/src/target"),
    ]
    .map(|(source, at)| format!("--volume={}:{at}", source.display()));
    let (base, context) = (format!("--build-arg=BUILD_IMAGE={BUILDER}"), repository().to_string_lossy());
    let flags = ["bud", "--pull-never", "--network=host", &base, "--tag", OPERATOR];
    buildah(&[&flags[..], &volumes.each_ref().map(String::as_str), &[&context]].concat())?;
    import(OPERATOR)
}
