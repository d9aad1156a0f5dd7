use std::fmt::Write;

use super::table::MANUAL;
use super::*;

fn read(variables: &[(&str, &str)]) -> Result<Settings, SettingsError> {
    Settings::from_variables(variables.iter().map(|&(name, value)| (name.into(), value.into())))
}

#[test]
fn values_are_read_as_people_type_them() {
    for text in ["64k", "64K", " 64 KiB ", "64kb", "65536", "65_536", "0.0625M"] {
        let settings = read(&[("TAUTLINE_EAGER_LIMIT", text)]).unwrap();
        assert_eq!(settings.eager_limit_bytes, Some(64 << 10), "{text}");
    }
    for text in ["1500ms", "1500 MS", "1.5s", "1s 500ms", "1.5 seconds"] {
        let settings = read(&[("TAUTLINE_JOIN_TIMEOUT", text)]).unwrap();
        assert_eq!(settings.join.timeout, Duration::from_millis(1500), "{text}");
    }
    let settings = read(&[
        ("TAUTLINE_TRANSPORT", " TCP"),
        ("TAUTLINE_INTERFACES", "ib0, 10.0.0.0/8"),
        ("TAUTLINE_TCP_IO_URING", "Off"),
        ("TAUTLINE_SPIN", "0"),
        ("TAUTLINE_COORDINATOR", "[::1]:7000"),
        ("TAUTLINE_VERBS_MTU", "4k"),
        ("TAUTLINE_RANK", ""),
    ])
    .unwrap();
    assert_eq!(settings.driver.transport, Some(Transport::Tcp));
    assert_eq!(settings.driver.interfaces, ["ib0", "10.0.0.0/8"]);
    assert!(!settings.driver.tcp.io_uring && settings.driver.spin.is_zero());
    assert_eq!(settings.join.coordinator, Some(("::1".into(), 7000)));
    assert_eq!((settings.driver.verbs.mtu, settings.join.rank), (Some(4096), None));
}

#[test]
fn only_closing_can_be_told_never_to_give_up() {
    let closing = |text| read(&[("TAUTLINE_CLOSE_TIMEOUT", text)]).unwrap().driver.close_timeout;
    assert_eq!(
        ["Never", "0", "30s"].map(closing),
        [Duration::MAX, Duration::ZERO, Duration::from_secs(30)]
    );
    assert!(read(&[("TAUTLINE_HOST_TIMEOUT", "never")]).is_err());
}

#[test]
fn a_bad_value_names_the_variable_and_what_it_takes() {
    let error = read(&[("TAUTLINE_TRANSPORT", "udp")]).unwrap_err();
    assert_eq!(error.to_string(), "TAUTLINE_TRANSPORT takes auto, shm, tcp or verbs, not \"udp\"");
    for (name, value) in [
        ("TAUTLINE_EAGER_BUDGET", "2G"),
        ("TAUTLINE_EAGER_LIMIT", "-1"),
        ("TAUTLINE_EAGER_LIMIT", "184467440737095516155"),
        ("TAUTLINE_JOIN_TIMEOUT", "30"),
        ("TAUTLINE_HOST_TIMEOUT", "100000000000years"),
        ("TAUTLINE_HOST_TIMEOUT", "18446744073709551615s 1000ms"),
        ("TAUTLINE_SHM_RING_SIZE", "100k"),
        ("TAUTLINE_VERBS_RETRIES", "7"),
        ("TAUTLINE_VERBS_PARTITION_KEY", "0x8000"),
        ("TAUTLINE_VERBS_PARTITION_KEY", "0x10001"),
        ("TAUTLINE_VERBS_QUEUE_DEPTH", "3"),
        ("TAUTLINE_COORDINATOR", "::1"),
        ("TAUTLINE_SIZE", "0"),
    ] {
        assert!(read(&[(name, value)]).unwrap_err().to_string().starts_with(name));
    }
}

#[test]
fn a_secret_that_is_not_text_is_refused_and_not_shown() {
    use std::os::unix::ffi::OsStringExt;
    let read = |name: &str| {
        Settings::from_variables([(name.into(), OsString::from_vec(b"hidden\xff".into()))])
    };
    let error = read("TAUTLINE_SECRET").unwrap_err().to_string();
    assert_eq!(error, "TAUTLINE_SECRET holds bytes that are not UTF-8 text");
    read("TAUTLINE_ANOTHER_PROGRAMS").unwrap();
}

#[test]
fn only_unknown_variables_that_look_like_misspellings_are_errors() {
    for name in ["TAUTLINE_TRANSPROT", "TAUTLINE_TRANSPORTS", "tautline_transport"] {
        assert_eq!(
            read(&[(name, "tcp")]).unwrap_err().to_string(),
            format!("there is no setting {name}; did you mean TAUTLINE_TRANSPORT?")
        );
    }
    // Kubernetes sets the last for a service called `tautline`.
    for name in ["TAUTLINE_JOB", "TAUTLINE_INCARNATION", "TAUTLINE_SEED", "TAUTLINE_PORT"] {
        read(&[(name, "x")]).unwrap();
    }
}

#[test]
fn set_takes_short_names_and_refuses_unknown_ones() {
    let mut settings = Settings::default();
    settings.set("eager-limit", "1k").unwrap();
    assert!(settings.set("TAUTLINE_EAGER_LIMIT", "much").is_err());
    assert_eq!(settings.eager_limit_bytes, Some(1024));
    assert_eq!(
        settings.set("colour", "red").unwrap_err().to_string(),
        "there is no setting colour"
    );
}

#[test]
fn the_documented_defaults_are_the_real_ones() {
    for (variable, (default, _)) in VARIABLES.iter().zip(MANUAL) {
        let settings = read(&[(variable.name, default)]).unwrap();
        assert_eq!(format!("{settings:?}"), format!("{:?}", Settings::default()));
    }
}

#[test]
fn the_manual_lists_every_variable() {
    let mut table = String::from("| Variable | Takes | Default | Meaning |\n|---|---|---|---|\n");
    for (Variable { name, takes, .. }, (default, meaning)) in VARIABLES.iter().zip(MANUAL) {
        writeln!(table, "| `{name}` | {takes} | {default} |{meaning} |").unwrap();
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
    let manual = std::fs::read_to_string(path).unwrap();
    assert!(manual.ends_with(&table), "docs/settings.md should end with:\n{table}");
}
