use proptest::prelude::*;
use proptest::sample::select;

use super::smi::{self, Answer};
use super::{Finding, Ledger, Report, Table, log};
use crate::api::{Remedy, XidAction};

fn record(sequence: u64, text: &str) -> String {
    format!("4,{sequence},1000,-;{text}")
}

fn xid(sequence: u64, code: u32) -> String {
    record(sequence, &format!("NVRM: Xid (PCI:0000:9b:00): {code}, pid=7, name=python, Ch 00000008"))
}

fn judge(text: &str) -> Option<(String, XidAction)> {
    log::parse(&record(1, text)).map(|(_, xid)| (xid.to_string(), Table::default().action(&xid)))
}

fn listed(count: usize, passed_through: usize) -> Answer {
    let lines = (0..count).map(|bus| format!("00000000:{bus:02X}:00.0, GPU-{bus}, Enabled, None\n"));
    Answer::Listed { gpus: smi::gpus(&lines.collect::<String>(), "", ""), passed_through, on_bus: Vec::new() }
}

fn stored(ledger: &Ledger) -> Ledger {
    serde_json::from_str(&serde_json::json!(ledger).to_string()).unwrap()
}

/// The reason and the faults of the ledger's condition, without the details.
fn said(ledger: &Ledger, table: &Table) -> String {
    let condition = ledger.finding(table).unwrap().condition("");
    let message = crate::json::text(&condition["message"]).trim_end_matches(" (boot )");
    format!("{}: {}", crate::json::text(&condition["reason"]), message.split(" -- ").next().unwrap())
}

fn fault(remedy: Remedy, evidence: &str) -> String {
    format!("Needs{remedy:?}: {evidence}")
}

const WELL: &str = "NoFault: no fault is known";

#[test]
fn each_shape_of_the_drivers_records_is_read_and_judged() {
    use XidAction::*;
    let changed = "NVRM: Xid (PCI:0008:01:00): 154, GPU recovery action changed from 0x0 (None) to";
    let fatal = "NVRM: Xid (PCI:0000:01:00): 74, NVLink: fatal error detected on link 3";
    let link = "NVRM: Xid (PCI:0018:01:00): 149, NETIR_LINK_EVT";
    let switch = "nvidia-nvswitch12: SXid (PCI:0000:c4:00.0):";
    for (text, evidence, action) in [
        ("NVRM: Xid (PCI:0000:9B:00): 119, pid=2, name=nvidia-smi, Timeout", "Xid 119 on GPU 0000:9b:00", Reset),
        ("NVRM: Xid (PCI:0000:05:00): 79, pid='<unknown>', name=<unknown>, GPU", "Xid 79 on GPU 0000:05:00", Reboot),
        ("NVRM: Xid (PCI:0000:21:00): 62", "Xid 62 on GPU 0000:21:00", Reset),
        ("NVRM: Xid (0000:03:00): 14, Channel 00000001", "Xid 14 on GPU 0000:03:00", Ignore),
        ("NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:00): 94, pid=7", "Xid 94 on GPU 0000:01:00", Report),
        ("NVRM: Xid (PCI:0000:01:00): 45, caused by previous Xid 48", "Xid 45 on GPU 0000:01:00", Ignore),
        ("NVRM: Xid (PCI:0000:01:00): 171, new", "Xid 171 on GPU 0000:01:00", Reset),
        ("NVRM: Xid (PCI:0000:01:00): 181, new", "Xid 181 on GPU 0000:01:00", Report),
        ("NVRM: Xid (PCI:0000:01:00): 74, NVLink", "Xid 74 on GPU 0000:01:00", Person),
        (&format!("{changed} 0x1 (GPU Reset Required)"), "Xid 154 on GPU 0008:01:00", Reset),
        (&format!("{changed} 0x1 (PF FLR)"), "Xid 154 on GPU 0008:01:00", Reset),
        (&format!("{changed} 0x2 (OS Reboot)"), "Xid 154 on GPU 0008:01:00", Reboot),
        (&format!("{changed} 0x3 (Drain P2P)"), "Xid 154 on GPU 0008:01:00", ResetWhenIdle),
        (&format!("{changed} 0x4 (Drain and Reset)"), "Xid 154 on GPU 0008:01:00", ResetWhenIdle),
        (&format!("{changed} 0x5 (Recover IMEX Domain)"), "Xid 154 on GPU 0008:01:00", Report),
        (&format!("{changed} 0x7 (New)"), "Xid 154 on GPU 0008:01:00", Reboot),
        (&format!("{changed} 0x9 (Newer)"), "Xid 154 on GPU 0008:01:00", Report),
        (&format!("{changed} 0x0 (None)"), "Xid 154 on GPU 0008:01:00", Report),
        (&format!("{fatal}(0x40800001, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)"), "Xid 74 on GPU 0000:01:00", Report),
        (&format!("{fatal}(0x800100, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)"), "Xid 74 on GPU 0000:01:00", Person),
        (&format!("{fatal}(0x1, 0x1, 0x0, 0x0, 0x0, 0x0, 0x0)"), "Xid 74 on GPU 0000:01:00", Person),
        (&format!("{link} Fatal   XC0 i0 Link 08 (0x004505c6)"), "Xid 149 on GPU 0018:01:00", Reset),
        (&format!("{link} Nonfatal XC0 i0 Link 08"), "Xid 149 on GPU 0018:01:00", Report),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", "Xid 79 on GPU 0000:18:00", Reboot),
        (
            r"NVRM: The NVIDIA GPU 0000:b3:00.0\x0aNVRM: has\x0aNVRM: fallen off the bus and is not responding to commands.",
            "Xid 79 on GPU 0000:b3:00",
            Reboot,
        ),
        (&format!("{switch} 20034, Fatal, Link 30 LTSSM Fault Up"), "SXid 20034 on switch 0000:c4:00", Person),
        (&format!("{switch} 12028, Non-fatal, Link 32 egress"), "SXid 12028 on switch 0000:c4:00", Report),
        (&format!("{switch} 12028, Data {{0x0, 0x1}}"), "SXid 12028 on switch 0000:c4:00", Report),
        (&format!("{switch} 23001, Non-fatal, Link 1"), "SXid 23001 on switch 0000:c4:00", Person),
    ] {
        assert_eq!(judge(text), Some((evidence.into(), action)), "{text}");
    }
    assert_eq!(judge("NVRM: GPU at PCI:0000:9b:00: GPU-509665ad"), None);
    assert_eq!(log::parse(" SUBSYSTEM=pci;NVRM: Xid (PCI:0000:05:00): 79, x"), None);
}

#[test]
fn a_record_is_acted_on_once_and_only_in_its_own_boot() {
    let (table, mut ledger) = (Table::default(), Ledger::default().resumed("m", "first"));
    assert_eq!(ledger.finding(&table), None);
    assert!(
        ledger
            .read_history(&xid(3, 79), &table, 0, &Report { finding: Finding::Well, uptime: None })
            .unwrap()
            .contains("before the health agent ran")
    );
    assert!(ledger.read(&xid(5, 48), &table, 0).is_some());
    let mut ledger = stored(&ledger).resumed("m", "first");
    assert_eq!([3, 5].map(|sequence| ledger.read(&xid(sequence, 79), &table, 0)), [None, None]);
    assert_eq!(said(&ledger, &table), fault(Remedy::Reset, "Xid 48 on GPU 0000:9b:00"));
    let mut ledger = stored(&ledger).resumed("m", "second");
    ledger.hear(listed(8, 0), 0);
    assert_eq!(ledger.finding(&table), Some(Finding::Well));
    ledger.read(&xid(0, 79), &table, 0);
    assert_eq!(said(&ledger, &table), fault(Remedy::Reboot, "Xid 79 on GPU 0000:9b:00"));
}

#[test]
fn a_storm_gives_one_event_and_an_override_holds_for_what_was_logged_before() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    let events = (0..40_000).filter_map(|line| ledger.read(&xid(line, [95, 31][line as usize % 2]), &table, 0));
    assert_eq!(events.count(), 2);
    assert!(ledger.read(&xid(40_000, 31), &table, 600).is_some());
    ledger.hear(listed(1, 0), 0);
    assert_eq!(said(&ledger, &table), fault(Remedy::Reset, "Xid 95 on GPU 0000:9b:00"));
    let overrides = [("95".into(), XidAction::Ignore), ("63".into(), XidAction::Reboot)].into();
    let lenient = Table::new(&overrides).unwrap();
    assert_eq!(ledger.finding(&lenient), Some(Finding::Well));
    let harmless: Vec<_> = lenient.harmless(false).collect();
    assert!(lenient.harmless(true).any(|code| code == 149));
    assert_eq!(
        [31, 94, 95, 109, 63, 79, 149, 154, 171, 181].map(|code| harmless.contains(&code)),
        [true, true, true, true, false, false, false, false, false, false]
    );
    assert_eq!(Table::new(&[("Xid 63".into(), XidAction::Reboot)].into()).err(), Some("Xid 63"));
}

#[test]
fn a_later_burst_is_new_evidence_and_a_recovery_action_can_be_taken_back() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    for (sequence, action) in [(1, "0x2 (Node Reboot Required)"), (2, "0x0 (None)")] {
        ledger.read(&record(sequence, &format!("NVRM: Xid (PCI:0008:01:00): 154, to {action}")), &table, 0);
    }
    (0..=600).for_each(|now: u16| _ = ledger.read(&xid((now + 3).into(), 48), &table, now.into()));
    assert_eq!(said(&ledger, &table), fault(Remedy::Reset, "Xid 48 on GPU 0000:9b:00 (burst 2)"));
}

#[test]
fn a_fault_that_is_back_after_a_lull_is_new_evidence_until_it_has_come_too_often() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    for (records, bursts) in [(0..2, 2), (2..50u16, 8)] {
        records.for_each(|number| _ = ledger.read(&xid(number.into(), 48), &table, i64::from(number) * 10));
        assert_eq!(said(&ledger, &table), fault(Remedy::Reset, &format!("Xid 48 on GPU 0000:9b:00 (burst {bursts})")));
    }
}

#[test]
fn an_error_that_may_be_an_applications_counts_only_if_it_keeps_coming() {
    for (pause, expected) in
        [(3600, fault(Remedy::ResetWhenIdle, "Xid 109 on GPU 0000:9b:00 (burst 3)")), (90_000, WELL.into())]
    {
        let (table, mut ledger) = (Table::default(), Ledger::default());
        ledger.hear(listed(1, 0), 0);
        for burst in 0..3u8 {
            assert_eq!(said(&ledger, &table), WELL);
            ledger.read(&xid(burst.into(), 109), &table, i64::from(burst) * pause);
        }
        assert_eq!(said(&ledger, &table), expected);
    }
}

#[test]
fn a_gpu_that_never_started_is_missed_and_one_that_is_lost_keeps_its_identity() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    let gpus = smi::gpus("00000000:9B:00.0, GPU-1f, Enabled\n", "", "00000000:9B:00.0, 1650\n");
    let answer = Answer::Listed { gpus, passed_through: 0, on_bus: vec!["0000:9b:00".into(), "0000:9c:00".into()] };
    (0..2).for_each(|_| _ = ledger.hear(answer.clone(), 0));
    assert_eq!(said(&ledger, &table), fault(Remedy::Reboot, "nvidia-smi lists 1 of 2 GPUs and lacks 0000:9c:00"));

    let mut ledger = stored(&ledger).in_boot("second");
    let details = "GPU-1f serial 1650; NVRM: Xid (PCI:0000:9b:00): 79, pid=7, name=python, Ch 00000008";
    assert!(ledger.read(&xid(1, 79), &table, 0).unwrap().contains(details));
    let faults = vec![(Remedy::Reboot, "Xid 79 on GPU 0000:9b:00".into())];
    assert_eq!(stored(&ledger).finding(&table), Some(Finding::Fault(faults, details.into())));
}

#[test]
fn each_further_fault_changes_the_condition_however_many_there_are() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    let messages = (0..12).map(|bus| {
        ledger.read(&record(bus, &format!("NVRM: Xid (PCI:0000:{bus:02x}:00): 119, Timeout")), &table, 0);
        said(&ledger, &table)
    });
    assert_eq!(messages.collect::<std::collections::BTreeSet<_>>().len(), 12);
}

#[test]
fn a_reset_cures_only_its_own_gpu_and_only_what_a_reset_can() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    ledger.read(&xid(1, 48), &table, 0);
    assert_eq!(["0000:9b:00", "0000:01:00"].map(|gpu| ledger.wants_reset(gpu, &table)), [true, false]);
    ledger.read(&xid(2, 79), &table, 0);
    ledger.note_reset("0000:01:00", &table);
    assert_eq!(
        said(&ledger, &table),
        fault(Remedy::Reboot, "Xid 79 on GPU 0000:9b:00, Xid 48 on GPU 0000:9b:00 [Reset]")
    );
    ledger.note_reset("0000:9b:00", &table);
    assert_eq!(said(&ledger, &table), fault(Remedy::Reboot, "Xid 79 on GPU 0000:9b:00"));
}

#[test]
fn a_gpu_that_is_gone_after_a_reboot_is_missed_unless_it_is_passed_through_or_the_machine_is_another() {
    let (table, mut ledger) = (Table::default(), Ledger::default().resumed("m", "first"));
    ledger.hear(listed(8, 0), 0);
    for (machine, answer, expected) in [
        ("m", listed(7, 0), fault(Remedy::Reboot, "nvidia-smi lists 7 of 8 GPUs")),
        ("m", listed(6, 2), WELL.into()),
        ("smaller", listed(4, 0), WELL.into()),
    ] {
        let mut ledger = stored(&ledger).resumed(machine, "second");
        ledger.hear(answer.clone(), 0);
        assert!(!matches!(ledger.finding(&table), Some(Finding::Fault(..))), "one answer is not enough");
        ledger.hear(answer, 0);
        assert_eq!(said(&ledger, &table), expected);
    }
}

#[test]
fn nvidia_smi_is_believed_when_it_answers_and_means_unknown_when_it_fails() {
    let finding = |answer: Answer| {
        let mut ledger = Ledger::default();
        let events = [ledger.hear(answer.clone(), 0), ledger.hear(answer, 6000)].concat();
        (said(&ledger, &Table::default()), events.len())
    };
    let one = |fields: &str, remap: &str| {
        let [listing, remapping] = [fields, remap].map(|fields| format!("00000000:9B:00.0, {fields}\n"));
        finding(Answer::Listed { gpus: smi::gpus(&listing, &remapping, ""), passed_through: 0, on_bus: Vec::new() })
    };
    let (well, failed) = (WELL.to_owned(), "GPU 0000:9b:00 has failed to remap a row of its memory");
    assert_eq!(one("GPU-1, Enabled", "[N/A], [N/A]"), (well.clone(), 0));
    assert_eq!(one("GPU-1, Enabled, [N/A]", "Yes, No"), (well, 1));
    assert_eq!(one("GPU-1, Enabled, None", "0, 1").0, fault(Remedy::Person, failed));
    assert_eq!(
        one("GPU-1, Enabled, Drain and Reset", "").0,
        fault(Remedy::ResetWhenIdle, "GPU 0000:9b:00 asks for a reset")
    );
    assert_eq!(finding(Answer::of_failure(Some(15), "")).0, fault(Remedy::Reboot, "nvidia-smi cannot reach a GPU"));
    assert_eq!(finding(Answer::of_failure(Some(9), "")).0, "NoAnswer: nvidia-smi exits with 9");
    let unknown_error = "Unable to determine the device handle for GPU3: 0000:9B:00.0: Unknown Error";
    assert_eq!(Answer::of_failure(Some(255), unknown_error), Answer::Lost);
}

#[test]
fn a_condition_is_read_as_it_was_written_until_the_node_reboots() {
    let faults = [Remedy::Reset, Remedy::Reboot, Remedy::Person].map(|remedy| {
        Finding::Fault(
            vec![(remedy, "Xid 1".into()), (Remedy::ResetWhenIdle, "Xid 2".into())],
            "a, b -- c [Person]".into(),
        )
    });
    for finding in faults.into_iter().chain([Finding::Well, Finding::Unknown("why".into())]) {
        let condition = finding.condition("first");
        let [status, reason, message] =
            ["status", "reason", "message"].map(|field| crate::json::text(&condition[field]));
        assert_eq!(Finding::read(status, reason, message, "first"), finding);
        assert!(
            matches!(Finding::read(status, reason, message, "second"), Finding::Unknown(why) if why.contains("booted"))
        );
    }
}

/// The 15 bytes that a workload would choose to pass for the driver.
fn process_name() -> impl Strategy<Value = String> {
    let pieces = [
        "NVRM: Xid (",
        "NVRM: GPU ",
        "nvidia-nvswitch",
        "0000:",
        "0:0:0",
        "00",
        "): ",
        "79",
        ",",
        " ",
        ";",
        "Fatal",
        "Nonfatal",
        "(None)",
        "(",
        r"\x0a",
    ];
    let pieces = prop::collection::vec(select(pieces.to_vec()), 0..8).prop_map(|pieces| pieces.concat());
    prop_oneof![pieces, "[ -~]{0,15}"].prop_map(|name| name.chars().take(15).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_workloads_name_changes_no_verdict(name in process_name(), code in prop_oneof![1..200u32, 144..155u32], end in select(vec![
        "Ch 8", "RLW Fatal XC0", "RLW Nonfatal XC0", "to 0x0 (None)", "to 0x2 (Node Reboot Required)",
    ])) {
        let end = match code {
            144..=150 if !end.contains("atal") => "RLW Nonfatal XC0",
            154 if !end.contains('(') => "to 0x0 (None)",
            _ => end,
        };
        let line = |name: &str| format!("NVRM: Xid (PCI:0000:9b:00): {code}, pid=7, name={name}, {end}");
        prop_assert!(judge(&line("python")).is_some());
        prop_assert_eq!(judge(&line(&name)), judge(&line("python")));
        for kernels in ["[79]: segfault at 0000:00:00): 79, ip", " invoked oom-killer: gfp_mask=0x0): 79, order=0"] {
            prop_assert_eq!(judge(&format!("{name}{kernels}")), None);
        }
    }

    #[test]
    fn a_process_that_writes_the_log_forges_nothing(priority in 8..2048u32) {
        prop_assert_eq!(log::parse(&format!("{priority},9,1000,-;NVRM: Xid (PCI:0000:05:00): 79, x")), None);
    }

    #[test]
    fn no_bad_input_makes_a_parser_panic(place in 0..90usize, cut in 0..6usize, noise in "\\PC{0,6}", line in select(vec![
        "4,1,1,-;NVRM: Xid (PCI:0000:9b:00 GPU-I:05): 154, name=x, to 0x1 (GPU Reset Required)",
        "4,1,1,-;nvidia-nvswitch0: SXid (PCI:0000:00:00.0): 20034, Fatal, Link 30",
        "4,1,1,-;NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.",
        "00000000:9B:00.0, GPU-1, Enabled, Reset",
    ])) {
        let text: String = line.chars().take(place).chain(noise.chars()).chain(line.chars().skip(place + cut)).collect();
        let (table, mut ledger) = (Table::default(), Ledger::default());
        ledger.read(&text, &table, 0);
        ledger.hear(Answer::Listed { gpus: smi::gpus(&text, &text, &text), passed_through: 0, on_bus: Vec::new() }, 0);
        let condition = ledger.finding(&table).unwrap().condition("boot").to_string();
        prop_assert!(condition.is_ascii() && condition.len() < 700, "{condition}");
    }
}

#[test]
fn an_agent_that_has_lost_its_file_keeps_the_faults_that_it_has_reported() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    let finding = Finding::Fault(vec![(Remedy::Reset, "Xid 48 on GPU 0000:9b:00 (burst 2)".into())], String::new());
    let reported = Report { finding, uptime: Some(100) };
    for (sequence, code) in [(1, 79), (2, 48), (3, 48)] {
        ledger.read_history(&xid(sequence, code), &table, 0, &reported);
    }
    assert_eq!(said(&ledger, &table), fault(Remedy::Reset, "Xid 48 on GPU 0000:9b:00 (burst 2)"));
    ledger.read_history("3,4,101000000,-;NVRM: Xid (PCI:0000:9b:00): 79, pid=7", &table, 0, &reported);
    assert!(matches!(ledger.finding(&table), Some(Finding::Fault(faults, _)) if faults.len() == 2));
}

#[test]
fn every_fault_is_named_and_a_full_ledger_takes_a_new_one_in() {
    let (table, mut ledger) = (Table::default(), Ledger::default());
    for gpu in 0..70 {
        ledger.read(&record(gpu, &format!("NVRM: Xid (PCI:0000:{gpu:02}:00): 48, pid=7")), &table, 0);
    }
    let condition = ledger.finding(&table).unwrap().condition("b");
    let Finding::Fault(faults, _) = Finding::read("True", "NeedsReset", condition["message"].as_str().unwrap(), "b")
    else {
        panic!("{condition}")
    };
    assert_eq!((faults.len(), faults[63].1.as_str()), (64, "Xid 48 on GPU 0000:69:00"));
}
