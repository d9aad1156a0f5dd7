//! `tautline info`.

use serde_json::Value;

use crate::support::{finish, tautline};

#[test]
fn text_and_json_give_a_verdict_on_each_transport_and_advice_on_what_fails() {
    let text = finish(&mut tautline("info"));
    let json = tautline("info --json").output().unwrap();
    assert!(json.status.success());
    let json: Value = serde_json::from_slice(&json.stdout).unwrap();
    assert_eq!(json["schema_version"], 1);

    for (index, name) in ["shm", "verbs", "tcp"].into_iter().enumerate() {
        let transport = &json["transports"][index];
        assert_eq!(transport["name"], name);
        assert!(transport["usable"] == true || name == "verbs");
        let verdict = if transport["usable"] == true { "usable" } else { "not usable" };
        assert!(text.assert(0, "").lines.contains(&format!("{name}: {verdict}")));
        for finding in transport["findings"].as_array().unwrap() {
            if finding["usable"] == false {
                let advice = finding["advice"].as_str().unwrap();
                assert!(text.lines.iter().any(|line| line.ends_with(advice)));
            }
        }
    }
}

#[test]
fn settings_are_applied_and_checked() {
    let report = finish(tautline("info").env("TAUTLINE_SHM_RING_SIZE", "64k"));
    assert!(report.lines.iter().any(|line| line.contains("64 KiB")), "{report:#?}");
    finish(tautline("info").env("TAUTLINE_TRANSPORT", "udp")).assert(2, "TAUTLINE_TRANSPORT takes");
}
