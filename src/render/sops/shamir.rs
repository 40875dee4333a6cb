//! Joins the shares of a data key that was split between key groups.

/// A share is a polynomial's value for each byte of the key, then the point at which they were
/// taken. The key is the polynomials' value at zero, by Lagrange's formula.
pub fn combine(shares: &[Vec<u8>]) -> Option<Vec<u8>> {
    let shares: Vec<(&u8, &[u8])> =
        shares.iter().map(|share| share.split_last()).collect::<Option<_>>()?;
    let mut key = vec![0; shares.first()?.1.len()];
    let mut seen = [false; 256];
    for (point, values) in &shares {
        if values.len() != key.len() || std::mem::replace(&mut seen[usize::from(**point)], true) {
            return None;
        }
    }
    for (point, values) in &shares {
        let others = shares.iter().map(|(other, _)| **other).filter(|other| other != *point);
        let weight = others.map(|other| times(other, inverse(other ^ *point))).fold(1, times);
        for (byte, value) in key.iter_mut().zip(*values) {
            *byte ^= times(*value, weight);
        }
    }
    Some(key)
}

/// This multiplies in AES's field of 256 elements, without branching on the operands.
fn times(mut a: u8, b: u8) -> u8 {
    let mut product = 0;
    for bit in 0..8 {
        product ^= a * (b >> bit & 1);
        a = (a << 1) ^ (0x1b * (a >> 7));
    }
    product
}

/// The inverse is the 254th power, as the product of the 2nd, 4th and so on to the 128th.
fn inverse(a: u8) -> u8 {
    std::iter::successors(Some(a), |power| Some(times(*power, *power)))
        .skip(1)
        .take(7)
        .fold(1, times)
}
