//! The kernel modules of a driver's pod that have an image and a version of their own.

use super::{DRIVER_CONTAINER, DriverConfig, GDRCOPY_CONTAINER, GDS_CONTAINER};
use crate::api::ImageSpec;
use crate::operands::image::Published;
use crate::operands::nvidia::images;

#[derive(Clone, Copy)]
pub enum Module {
    Driver,
    Gds,
    Gdrcopy,
}

impl Module {
    pub fn container(self) -> &'static str {
        match self {
            Self::Driver => DRIVER_CONTAINER,
            Self::Gds => GDS_CONTAINER,
            Self::Gdrcopy => GDRCOPY_CONTAINER,
        }
    }

    pub fn published(self) -> Published {
        match self {
            Self::Driver => images::DRIVER,
            Self::Gds => images::GDS,
            Self::Gdrcopy => images::GDRCOPY,
        }
    }
}

impl DriverConfig<'_> {
    /// The modules that are enabled.
    pub fn modules(&self) -> Vec<Module> {
        let all = [(Module::Driver, true), (Module::Gds, self.gds.enabled), (Module::Gdrcopy, self.gdrcopy.enabled)];
        all.into_iter().filter_map(|(module, is_enabled)| is_enabled.then_some(module)).collect()
    }

    pub fn image(&self, module: Module) -> &ImageSpec {
        match module {
            Module::Driver => &self.options.workload.program.image,
            Module::Gds => &self.gds.program.image,
            Module::Gdrcopy => &self.gdrcopy.program.image,
        }
    }

    pub fn version_field(&self, module: Module) -> String {
        match module {
            Module::Driver => self.field("version"),
            Module::Gds => "spec.gds.version".into(),
            Module::Gdrcopy => "spec.gdrcopy.version".into(),
        }
    }

    pub fn set_version(&mut self, module: Module, version: String) {
        let program = match module {
            Module::Driver => &mut self.options.to_mut().workload.program,
            Module::Gds => &mut self.gds.to_mut().program,
            Module::Gdrcopy => &mut self.gdrcopy.to_mut().program,
        };
        program.image.version = version;
    }
}
