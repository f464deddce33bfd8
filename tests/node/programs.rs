//! A folder of NVIDIA's real programs, laid out as images and as the node's own files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use lab::{Result, bail};

use crate::images::{self, REGISTRY};
use crate::run;

pub const VARIABLE: &str = "NODE_PROGRAMS";
const MOCK: [&str; 2] = ["libnvidia-ml.so", "nvml.yaml"];
/// CDI needs containerd 1.7 or later.
const ON_THE_NODE: [&str; 2] = ["containerd", "containerd-shim-runc-v2"];
const PACKAGES: &str = "artifacts/deb";

struct Image {
    name: &'static str,
    /// Directories, each with the files that go there.
    files: &'static [(&'static str, &'static [&'static str])],
    /// The value of `NVIDIA_VISIBLE_DEVICES` in NVIDIA's own image.
    visible_devices: &'static str,
}

const IMAGES: [Image; 5] = [
    Image {
        name: "dra-driver",
        files: &[("usr/bin", &["gpu-kubelet-plugin", "nvidia-cdi-hook"])],
        visible_devices: "void",
    },
    Image {
        name: "device-plugin",
        files: &[("usr/bin", &["nvidia-device-plugin", "gpu-feature-discovery", "config-manager"])],
        visible_devices: "all",
    },
    Image {
        name: "validator",
        files: &[("usr/bin", &["nvidia-validator"]), ("opt/validator/manifests", &["cuda-workload-validation.yaml"])],
        visible_devices: "void",
    },
    Image {
        name: "driver-manager",
        files: &[("usr/bin", &["driver-manager", "vfio-manage"])],
        visible_devices: "void",
    },
    Image {
        name: "toolkit",
        files: &[
            ("usr/bin", &["nvidia-ctk-installer"]),
            (
                "artifacts/deb/usr/bin",
                &[
                    "nvidia-ctk",
                    "nvidia-cdi-hook",
                    "nvidia-container-runtime",
                    "nvidia-container-runtime.cdi",
                    "nvidia-container-runtime.legacy",
                    "nvidia-container-runtime-hook",
                ],
            ),
        ],
        visible_devices: "void",
    },
];

pub struct Programs(PathBuf);

impl Programs {
    /// The folder that the environment names, if it names one. It must have every file.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(folder) = std::env::var_os(VARIABLE).map(PathBuf::from) else { return Ok(None) };
        let in_images = IMAGES.iter().flat_map(|image| image.files).flat_map(|(_, names)| *names);
        let missing: Vec<_> =
            in_images.chain(&MOCK).chain(&ON_THE_NODE).filter(|name| !folder.join(name).is_file()).collect();
        if !missing.is_empty() {
            bail!(
                "${VARIABLE}: {} lacks {missing:?}. The test hides /run and /var, so the folder must be elsewhere",
                folder.display()
            );
        }
        Ok(Some(Self(folder)))
    }

    fn copy(&self, names: &[&str], to: &Path) -> Result<()> {
        fs::create_dir_all(to)?;
        Ok(names.iter().try_for_each(|name| fs::copy(self.0.join(name), to.join(name)).map(drop))?)
    }

    /// Gives the node its containerd, and its PCI bus the mock's GPUs.
    pub fn furnish_node(&self) -> Result<()> {
        self.copy(&ON_THE_NODE, Path::new("/usr/local/bin"))?;
        let config = fs::read_to_string(self.0.join("nvml.yaml"))?;
        for address in config.lines().filter_map(|line| line.trim().strip_prefix("bus_id:")?.split('"').nth(1)) {
            let device = Path::new("/sys/bus/pci/devices").join(address.to_lowercase());
            fs::create_dir(&device)?;
            let no_memory = "0x0 0x0 0x0\n".repeat(13);
            for (file, text) in [
                ("vendor", "0x10de"),
                ("device", "0x2330"),
                ("class", "0x030200"),
                ("subsystem_vendor", "0x10de"),
                ("subsystem_device", "0x16c1"),
                ("numa_node", "0"),
                ("resource", &no_memory),
                ("config", &"\0".repeat(256)),
                // A node that was used for virtual machines has this override. The driver manager must clear it.
                ("driver_override", "vfio-pci"),
            ] {
                fs::write(device.join(file), text)?;
            }
        }
        Ok(())
    }

    /// Adds the mock NVML to the driver's image, whose stand-in then installs it.
    pub fn add_mock(&self, root: &Path) -> Result<()> {
        self.copy(&MOCK, &root.join("mock"))
    }

    pub fn build_images(&self) -> Result<()> {
        for Image { name, files, visible_devices } in IMAGES {
            let config = [
                "--env=PATH=/usr/local/bin:/usr/bin:/bin",
                &format!("--env=NVIDIA_VISIBLE_DEVICES={visible_devices}"),
                "--env=MOCK_NVML_CONFIG=/sys/module/nvidia/nvml.yaml",
            ];
            images::build(&format!("{REGISTRY}/{name}:1"), &config, |root| {
                images::install_busybox(root)?;
                for (directory, names) in files {
                    self.copy(names, &root.join(directory))?;
                }
                install_c_library(root)?;
                match name {
                    // The CUDA sample needs a GPU. Its pod still has to be admitted, and to be given the driver.
                    "validator" => Ok(symlink("nvidia-smi", root.join("usr/bin/vectorAdd"))?),
                    "dra-driver" => {
                        fs::write(root.join("bin/bash"), "#!/bin/sh\nexec sh \"$@\"\n")?;
                        Ok(fs::set_permissions(root.join("bin/bash"), fs::Permissions::from_mode(0o755))?)
                    }
                    "toolkit" => complete_toolkit(root),
                    _ => Ok(()),
                }
            })?;
        }
        Ok(())
    }
}

/// Copies this machine's C library, against which the programs were linked.
fn install_c_library(root: &Path) -> Result<()> {
    let needs = run(Command::new("ldd").arg("/bin/sh"))?;
    let paths: Vec<_> = needs.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new).collect();
    let companions = ["libresolv.so.2", "libdl.so.2", "libpthread.so.0"];
    let beside = paths.iter().flat_map(|path| companions.map(|name| path.with_file_name(name)));
    let all = beside.filter(|path| path.exists()).chain(paths.iter().map(PathBuf::from));
    fs::create_dir(root.join("etc"))?;
    run(Command::new("cp").args(["--dereference", "--parents"]).args(all).arg(root)).map(drop)
}

/// The installer copies libnvidia-container to the node. With CDI nothing loads it, so empty files will do.
fn complete_toolkit(root: &Path) -> Result<()> {
    let packages = root.join(PACKAGES);
    fs::create_dir(packages.join("usr/lib64"))?;
    for library in ["libnvidia-container.so.1", "libnvidia-container-go.so.1"] {
        fs::write(packages.join("usr/lib64").join(library), "")?;
    }
    fs::copy("/bin/false", packages.join("usr/bin/nvidia-container-cli"))?;
    Ok(symlink("nvidia-ctk-installer", root.join("usr/bin/nvidia-toolkit"))?)
}
