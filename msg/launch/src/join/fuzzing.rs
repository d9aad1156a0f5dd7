//! Fuzz checks of what a launcher tells a rank. The only socket is a pair with a script at one end.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use tautline_driver::{Address, Secret};

use super::launchers;
use super::session::Joining;
use crate::config::{JoinConfig, Launcher};
use crate::error::JoinError;
use crate::exchange::ticket::{self, Ticket};
use crate::exchange::wire::MAX_SIZE;
use crate::fuzzing::input::{Input, Result, address, damaged, word};

fn detect(
    launcher: Launcher,
    variables: &[(&str, &str)],
) -> std::result::Result<Joining, JoinError> {
    launchers::join(launcher, &JoinConfig::default(), &variables.iter().copied().collect())
}

/// An accepted ticket has a valid rank and size, and an intact ticket is parsed exactly.
pub fn ticket(input: &mut Input<'_>) -> Result<bool> {
    let mut number = |meaningful: &[u64]| word(input, meaningful).map(|word| word as u32);
    let place = (number(&[0, 1])?, number(&[2, MAX_SIZE.into()])?, number(&[0])?);
    let (rank, size, incarnation) = place;
    let good = Ticket { rank, size, incarnation, key: [7; 32] }.to_string();
    let text = String::from_utf8_lossy(&damaged(input, &*good)?).into_owned();
    let Ok(joining) = detect(Launcher::Run, &[(ticket::VARIABLE, &text)]) else {
        assert!(text != good || rank >= size || size > MAX_SIZE, "{text} is refused");
        return Ok(false);
    };
    assert!(joining.rank < joining.size && joining.size <= MAX_SIZE);
    if text == good {
        assert_eq!((joining.rank, joining.size, joining.incarnation), place);
        assert_eq!(joining.secret.prove("", &[]), Secret::new([7; 32]).prove("", &[]));
    }
    Ok(true)
}

/// Any replies from a PMI server give a whole table or a short error. They cannot inject fields
/// into the rank's requests, and only a rank that has joined finalises.
pub fn pmi(input: &mut Input<'_>) -> Result<bool> {
    let size = input.int_in_range(1..=3)?;
    let rank = input.choose_index(size)?;
    let blobs = (0..size).map(|_| address(input)).collect::<Result<Vec<_>>>()?;
    let mapping = input.choose(&["(vector,(0,1,2))", "(vector,(0,1,1),(1,1,1))", ""])?;
    let (put, barrier) = ("put_result rc=0 msg=success", "barrier_out");
    let mapping = format!("get_result rc=0 value={mapping}");
    let mut replies = vec!["response_to_init rc=0", "my_kvsname kvsname=job", &mapping];
    replies.extend((rank == 0).then_some(put));
    replies.extend([barrier, "get_result rc=0 value=abcd", put, barrier]);
    let published = blobs.iter().map(|blob| format!("get_result rc=0 value={}", hex::encode(blob)));
    let replies = replies.into_iter().map(String::from).chain(published);
    let (mut good, mut script) = (Vec::new(), Vec::new());
    for line in replies.chain(["finalize_ack".into()]).map(|reply| format!("cmd={reply}\n")) {
        good.extend(line.as_bytes());
        script.extend(if input.ratio(1, 3)? { damaged(input, line)? } else { line.into() });
    }
    // The whole script must fit in the socket's buffer, because it is written before the rank
    // reads.
    script.truncate(64 << 10);

    let (mut server, client) = UnixStream::pair().unwrap();
    rustix::io::fcntl_setfd(&client, rustix::io::FdFlags::empty()).unwrap();
    server.write_all(&script).and_then(|()| server.shutdown(Shutdown::Write)).unwrap();
    let [fd, rank, ranks] = [client.as_raw_fd() as usize, rank, size].map(|it| it.to_string());
    let table = Vec::from_iter(blobs.iter().map(|blob| Address::from_bytes(blob).ok()));
    let joined =
        detect(Launcher::Pmi, &[("PMI_FD", &fd), ("PMI_RANK", &rank), ("PMI_SIZE", &ranks)])
            .and_then(|joining| Ok(joining.exchange(table[0].as_ref().unwrap())?.0));
    let mut heard = String::new();
    client.shutdown(Shutdown::Write).and_then(|()| server.read_to_string(&mut heard)).unwrap();

    for request in heard.lines() {
        let keys = request.split_whitespace().map(|pair| Some(pair.split_once('=')?.0));
        let keys = keys.collect::<Option<Vec<_>>>().unwrap();
        let is_init = keys == ["cmd", "pmi_version", "pmi_subversion"];
        assert!(is_init || ["cmd", "kvsname", "key", "value"].starts_with(&keys), "{request}");
    }
    assert_eq!(heard.ends_with("cmd=finalize\n"), joined.is_ok());
    match &joined {
        Ok(got) => assert!(got.len() == size && (script != good || *got == table)),
        Err(error) => {
            let error = error.to_string();
            assert!(script != good && error.len() < 32 << 10, "{error}");
            assert!(!error.contains(char::is_control), "{error:?} could steer a terminal");
        }
    }
    Ok(joined.is_ok())
}
