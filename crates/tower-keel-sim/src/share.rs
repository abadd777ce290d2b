use tower_keel_core::ConfigError;

pub(crate) fn check_share(setting: &'static str, share: f64) -> Result<(), ConfigError> {
    ConfigError::unless((0.0..=1.0).contains(&share), setting, share, "a share from 0 to 1")
}
