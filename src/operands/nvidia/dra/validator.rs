//! The DRA validator: proves that a claim on one of the node's GPUs gives a container a working one.

use serde_json::json;

use super::{TEST_CLAIM, checker, described, on_any_of, shared, with_all_gpus, with_claim};
use crate::model::keys::{self, deploy};
use crate::operands::nvidia::{self, Stack};
use crate::operands::objects::Account;
use crate::operands::pod::Pod;
use crate::operands::{Invalid, Operand};

pub const NAME: &str = "nvidia-dra-validator";
const CLAIM: &str = "validation-gpu";

pub(super) fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let pod = described(Pod::named_by("app.kubernetes.io/name", NAME), NAME, NAME)
        // The driver manager waits for the pods with this label to go.
        .label("app", nvidia::validator::NAME)
        .on_nodes(deploy::DRA_VALIDATOR)
        .tolerating(stack.own_tolerations())
        .init(checker(stack, "gpu-validation")?.command(&["sh", "-c", "nvidia-smi -L"]).claiming(CLAIM))
        .container(checker(stack, NAME)?.script("sh", include_str!("../validator_idle.sh")));
    let pod = on_any_of(pod, &[(keys::GPU_PRESENT, "true")]);
    let (pod, claim) =
        with_claim(pod, CLAIM, "nvidia-dra-validator-gpu", json!({"allocationMode": "ExactCount", "count": 1}));
    let has_tests = !stack.policy.health.tests.is_empty() || stack.policy.health.diagnostic_level > 0;
    Ok(Operand::new(pod.build(&shared(stack, "100%", false))?)
        .account(Account::new(NAME, stack.namespace()))
        .with([claim])
        .with(has_tests.then(|| with_all_gpus(Pod::new(NAME, NAME), TEST_CLAIM).1)))
}
